"""The colour themes."""

from dataclasses import replace

from msgspec import Struct
from rich.terminal_theme import TerminalTheme
from textual.app import App
from textual.theme import BUILTIN_THEMES, Theme


class Palette(Struct, frozen=True):
    background: str
    foreground: str
    field: str
    cursor: str
    muted: str
    colours: tuple[str, ...]  # Black, red, green, yellow, blue, magenta, cyan and white.

    def theme(self, name: str, *, dark: bool) -> Theme:
        _, red, green, yellow, blue, *_ = self.colours
        return Theme(
            name=name,
            dark=dark,
            primary=blue,
            success=green,
            warning=yellow,
            error=red,
            foreground=self.foreground,
            background=self.background,
            surface=self.field,
            panel=self.cursor,
            variables={"scrollbar": self.cursor, "scrollbar-background": self.background},
        )

    def terminal(self) -> TerminalTheme:
        normal = [_rgb(colour) for colour in self.colours]
        return TerminalTheme(_rgb(self.background), _rgb(self.foreground), normal, [_rgb(self.muted), *normal[1:]])


def _rgb(colour: str) -> tuple[int, int, int]:
    red, green, blue = bytes.fromhex(colour[1:])
    return red, green, blue


DARK = Palette(
    background="#14171f",
    foreground="#d5dae5",
    field="#1e2330",
    cursor="#2b3550",
    muted="#7f899f",
    colours=("#4a5266", "#f2777f", "#8fd18a", "#e8c170", "#7aa7f7", "#c79bf2", "#6fcfdc", "#d5dae5"),
)
LIGHT = Palette(
    background="#fbfbfc",
    foreground="#23272f",
    field="#eceef3",
    cursor="#d9e4f9",
    muted="#697184",
    colours=("#23272f", "#c22f3a", "#1f7a37", "#936300", "#235fc9", "#8440c4", "#0b7585", "#59606e"),
)
TERMINAL = "terminal"  # The terminal's own colours.
THEMES = (
    DARK.theme("dark", dark=True),
    LIGHT.theme("light", dark=False),
    replace(BUILTIN_THEMES["ansi-dark"], name=TERMINAL),
)
NAMES = tuple(theme.name for theme in THEMES)


class ThemedApp(App[str], inherit_bindings=False):
    def begin_in_theme(self, name: str) -> None:
        """Set the theme from `__init__`. Plain assignments would each make Textual parse its styles again."""
        self.set_reactive(App.ansi_theme_dark, DARK.terminal())
        self.set_reactive(App.ansi_theme_light, LIGHT.terminal())
        for theme in THEMES:
            self.register_theme(theme)
        self.set_reactive(App.theme, TERMINAL if self.no_color else name)
        self.stylesheet.set_variables(self.get_css_variables())
        self._refresh_truecolor_filter(self.ansi_theme)
        self.update_classes({"-dark-mode": self.current_theme.dark, "-light-mode": not self.current_theme.dark}, False)
        if self.no_color:
            from textual.filter import NoColor

            self._filters[1:] = [NoColor()]  # Textual would turn colours into greys, which are colours too.
