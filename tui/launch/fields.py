"""The launch form's column of fields, each with its mistakes under it."""

import os
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from textual.app import ComposeResult
from textual.widget import Widget

from skytui.task.secrets import is_secret_name
from skytui.task.variables import Missing
from tui.launch.draft import Answers, Draft
from tui.launch.managed_draft import ONLY_MANAGED, ONLY_PLAIN
from tui.text import fmt
from tui.text.fmt import Line
from tui.widgets.field import Field
from tui.widgets.lines import Lines
from tui.widgets.yaml_text import draw_problem

if TYPE_CHECKING:
    from tui.window import Window

_FIELDS = {
    "cluster": "Name",
    "infra": "Infra",
    "gpus": "GPUs",
    "nodes": "Nodes",
    "spot": "Spot",
    "autostop": "Autostop",
    "env": "Variables",
    "secret": "Secrets",
    "workdir": "Workdir",
    "allow_from": "Allow from",
    "budget": "Budget",
    "managed": "Managed",
    "pool": "Pool",
    "count": "Jobs",
    "priority": "Priority",
    "outputs": "Outputs",
    "output_dir": "Save in",
    "conflict": "Conflict",
}
_NOT_FOR_EXEC = ("cluster", "infra", "spot", "autostop", "managed", *ONLY_MANAGED)
_HINTS = {
    "env": "NAME=value …",
    "secret": "NAME=value, or NAME from your environment",
    "budget": "none (or: $20, 8h, $20 8h)",
    "allow_from": "who besides you reaches the ports: 203.0.113.0/24 …",
    "pool": "none",
    "count": "1",
    "conflict": "spare running jobs' files (or: in place, replace)",
    "outputs": "paths or globs to download when it ends",
    "output_dir": "the skytui home (or: a folder)",
}
_LABEL_WIDTH = 12


class FormFields(Widget):
    app: "Window"

    def __init__(self, values: Mapping[str, str], *, for_exec: bool, cluster_has_ports: bool) -> None:
        super().__init__(classes="fields")
        self.named = {
            name: Field(label, values.get(name, ""), _HINTS.get(name, ""), secret=name == "secret")
            for name, label in _FIELDS.items()
            if not (for_exec and name in _NOT_FOR_EXEC)
        }
        self._asked: dict[Missing, Field] = {}
        self._draft = Draft()
        self._cluster_has_ports, self._for_exec = cluster_has_ports, for_exec
        self._reveal(managed=bool(values.get("managed")))

    def compose(self) -> ComposeResult:
        for name, field in self.named.items():
            yield field
            yield Lines(partial(self._draw_problems, name), classes="fitted")

    def answers(self) -> Answers:
        asked = {missing: field.input.value for missing, field in self._asked.items()}
        return Answers({name: field.value for name, field in self.named.items()}, asked)

    async def show(self, draft: Draft, *, is_first: bool) -> None:
        """Show the draft's defaults and mistakes, the fields that apply to it, and one for each missing variable."""
        self._draft = draft
        self._reveal(managed=draft.is_managed)
        for name, default in draft.defaults.items():
            if name in self.named:
                self.named[name].input.placeholder = fmt.span(default).text
        if "pool" in self.named and (pools := ", ".join(self.app.records.pools)):
            self.named["pool"].input.placeholder = f"none (or: {pools})"
        new = [each for each in draft.missing if each.name not in {asked.name for asked in self._asked}]
        for each in new:
            hint = "needs a value" + "; enter takes it from your environment" * bool(os.environ.get(each.name))
            self._asked[each] = Field(each.name, hint=hint, secret=each.secret or is_secret_name(each.name))
        if new:
            await self.mount_all(self._asked[each] for each in new)
            for field in (*self.named.values(), *self._asked.values()):
                field.caption.styles.width = self._label_width
            if is_first or not any(field.value for field in self.named.values()):
                self.screen.set_focus(self._asked[new[0]].input)

    def _reveal(self, *, managed: bool) -> None:
        hidden = [*(ONLY_PLAIN if managed else ONLY_MANAGED), *["output_dir"] * (not self.named["outputs"].value)]
        hidden += ["conflict"] * (not (self._for_exec or self._draft.joins_cluster))
        for name, field in self.named.items():
            if name in hidden and field.input.has_focus:
                self.screen.set_focus(self.named["outputs" if name == "output_dir" else "managed"].input)
            field.display = name not in hidden
        audience = self.named["allow_from"]
        has_ports = self._draft.has_ports or self._cluster_has_ports
        audience.display = has_ports or bool(audience.value) or audience.input.has_focus

    @property
    def _label_width(self) -> int:
        return min(30, max([_LABEL_WIDTH, *(len(each.name) + 3 for each in self._asked)]))

    def _draw_problems(self, name: str, width: int) -> list[Line]:
        problems = self._draft.field_problems.get(name, ())
        return [parts for problem in problems for parts in draw_problem(problem, width, self._label_width)]

    async def forget_asked(self) -> None:
        """Remove the unanswered fields for variables, since an edit may have filled in or removed those."""
        for missing in [missing for missing, field in self._asked.items() if not field.input.value]:
            await self._asked.pop(missing).remove()

    def point_at_mistake(self) -> None:
        if faulty := next((field for name, field in self.named.items() if name in self._draft.field_problems), None):
            self.screen.set_focus(faulty.input)

    def point_at_variable(self, name: str) -> None:
        field = next(field for missing, field in self._asked.items() if missing.name == name)
        if self.screen.focused is field.input and os.environ.get(name):
            field.input.value = os.environ[name]
        else:
            self.screen.set_focus(field.input)
            self.app.say(f"{name} needs a value.", "warning")
