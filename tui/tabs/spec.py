"""A volume as the YAML that `skytui volumes apply` reads."""

from skytui.volume.dump import volume_yaml
from tui.tabs.tab import TextTab
from tui.text import ink
from tui.text.ink import Line
from tui.widgets.yaml_text import highlight


class SpecTab(TextTab):
    def draw(self, width: int) -> list[Line]:
        return [row for parts in highlight(volume_yaml(self.row)) for row in ink.fold(parts, width)]

    def copyable(self) -> tuple[str, str]:
        return volume_yaml(self.row), "the volume's YAML"
