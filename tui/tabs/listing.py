"""The details of the selected row of one of the Infra screen's lists."""

from typing import cast

from tui.screens.infra import InfraPage
from tui.tabs.tab import TextTab
from tui.text.fmt import Line


class ListingTab(TextTab):
    def draw(self, width: int) -> list[Line]:
        listing = cast(InfraPage, self.detail.parent).listing
        row = listing.rows.selected  # Not `self.row`, which may still be of the list before.
        return [] if row is None else listing.details(row, width)
