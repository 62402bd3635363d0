"""The config as the app uses it. Whatever is wrong with it, the app opens."""

from msgspec import Struct

from skytui.client.calls import Client
from skytui.client.trust import with_trust
from skytui.config.load import Config, load_config
from skytui.model.errors import InvalidFile, Problem, SkytuiError
from skytui.model.settings import AppSettings
from tui import themes
from tui.keymap import Keymap


class Preferences(Struct, frozen=True):
    config: Config
    keymap: Keymap
    problems: tuple[Problem, ...]
    unreadable: bool = False

    @property
    def settings(self) -> AppSettings:
        return self.config.settings.app

    @property
    def theme(self) -> str:
        return self.settings.theme if self.settings.theme in themes.NAMES else themes.NAMES[0]


def load_preferences(client: Client, *, read_only: bool) -> Preferences:
    try:
        config = load_config(client.home, with_trust(client.home, client.caller))
    except SkytuiError as error:
        problems = error.problems if isinstance(error, InvalidFile) else ()
        keymap = Keymap(read_only=read_only, config_unreadable=True)  # An unreadable config may say `read_only: true`.
        return Preferences(Config(), keymap, problems or (Problem(message=str(error)),), unreadable=True)
    settings = config.settings.app
    keymap = Keymap(settings.keys, read_only=read_only or settings.read_only)
    return Preferences(config, keymap, tuple(app_problems(settings)))


def app_problems(settings: AppSettings) -> list[Problem]:
    """Return the mistakes that only the app can see."""
    messages = Keymap(settings.keys).problems
    if settings.theme not in themes.NAMES:
        messages.append(f"app.theme: there is no theme '{settings.theme}'. Choose from {', '.join(themes.NAMES)}.")
    return [Problem(message=message) for message in messages]
