"""The selected setting in full, or what is wrong with the config."""

from typing import cast

from skytui.config.field_docs import setting_docs
from tui import task_files
from tui.screens.config import ConfigPage, value_of
from tui.tabs.tab import TextTab
from tui.text import fmt
from tui.text.fmt import Line
from tui.widgets.yaml_text import annotate, highlight


class SettingTab(TextTab):
    needs_row = False

    def draw(self, width: int) -> list[Line]:
        page, preferences = cast(ConfigPage, self.detail.parent), self.app.preferences
        keymap, config = preferences.keymap, preferences.config
        if page.draft_problems is not None:
            text = highlight(task_files.preview(page.edit.path))
            advice = f"{keymap.press('edit_config')} to go on with it. {keymap.press('discard_edit')} to discard it."
            return [*annotate(text, page.draft_problems, width, only_faults=True), *fmt.wrap(advice, width, fmt.MUTED)]
        lines: list[Line] = []
        for problem in (*preferences.problems, *(problem for _, problem in config.blockers)):
            lines += fmt.error(str(problem), width)
        for item in config.untrusted:
            lines += fmt.warning(f"Not in effect without trust: {item.describe(self.app.client.caller.cwd)}", width)
        if self.row and not preferences.problems:
            file = task_files.short_name(self.app.client.home.config, self.app.client.caller.cwd)
            facts = [("Value", value_of(self.row)), ("Source", page.source_of(self.row)), ("Effect", self.row.effect)]
            meaning = setting_docs().get(self.row.key, "").replace("`", "")
            lines += fmt.facts([("Meaning", meaning), *facts, ("Your file", file)], width)
        for warning in config.warnings:
            lines += fmt.warning(str(warning), width)
        return lines
