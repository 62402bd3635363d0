"""The dialogs, which open in front of the main screen."""
