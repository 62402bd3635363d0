"""The tabs of the detail pane, which show the selected row."""
