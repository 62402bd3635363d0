"""The actions that move the cursor or scroll."""

from tui.widgets.lines import Movable


class NavigationActions:
    def movable(self) -> Movable:
        raise NotImplementedError

    def do_cursor_up(self) -> None:
        self.movable().move(-1)

    def do_cursor_down(self) -> None:
        self.movable().move(1)

    def do_page_up(self) -> None:
        self.movable().page(-1)

    def do_page_down(self) -> None:
        self.movable().page(1)

    def do_top(self) -> None:
        self.movable().to_start()

    def do_bottom(self) -> None:
        self.movable().to_end()
