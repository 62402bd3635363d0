"""The first step of a launch or exec: pick a task file, or type a command."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from textual.widget import Widget

from skytui.model.cluster import Cluster
from skytui.model.requests import LaunchRequest
from tui import task_files
from tui.dialogs.choice import Choice, Option
from tui.launch.draft import Source
from tui.launch.form import LaunchForm
from tui.text import fmt
from tui.text.fmt import Line
from tui.widgets.lines import Lines
from tui.widgets.pane import Labels, Pane
from tui.widgets.yaml_text import highlight

_TITLE_WORDS = {"infra": "on", "gpus": "with", "pool": "on pool"}


class TaskPicker(Choice):
    def __init__(self, cluster: Cluster | None = None, *, values: Mapping[str, str] | None = None) -> None:
        """With a cluster, the task is run there. `values` fill the form's fields."""
        self._values = values = values or {}
        wanted = "".join(f" {word} {values[name]}" for name, word in _TITLE_WORDS.items() if values.get(name))
        title = f"Run on {cluster.name}" if cluster else f"Launch{wanted}"
        super().__init__(title, "pick a task file, or type a path or a command", (), classes="full")
        self._cluster = cluster
        self._launched: Path | None = None  # The cluster's own task file.
        self._launched_in: str | None = None
        self._nearby: list[Path] | None = None  # It is None until the search has ended.
        self._paths: dict[str, Path] = {}
        self._previews: dict[tuple[Path, object], list[Line]] = {}
        self._preview = Pane(Lines(self._draw_preview, classes="rest"), active=False, classes="rest")
        self._offer()

    def body(self) -> Widget:
        picker = Pane(Widget(self.field, self.table.add_class("gap"), classes="rest"), title=self.heading)
        return Widget(picker.add_class("picker"), self._preview, classes="rest")

    def on_mount(self) -> None:
        client, cluster = self.app.client, self._cluster
        if cluster and cluster.launch_id and not self.app.list_filter.scope.has_others([cluster]):
            self.app.call(lambda: client.request(cluster.launch_id), self._launched_with)
        self.app.call(lambda: task_files.found_under(client.caller.cwd), self._found)

    def _launched_with(self, request: LaunchRequest) -> None:
        path = Path(request.task_file or "")
        if self.is_attached and path.is_file() and not task_files.is_draft(self.app.client.home, path):
            self._launched, self._launched_in = path, request.origin.folder if request.origin else None
            self._offer()
            self.relist()

    def _found(self, paths: list[Path]) -> None:
        if self.is_attached:
            self._nearby = paths
            self._offer()
            self.relist()

    def _offer(self) -> None:
        client, examples = self.app.client, task_files.examples()
        recent = task_files.recent(client.home)
        drafts = [path for path in recent if task_files.is_draft(client.home, path)]
        kinds = {self._launched: "the cluster's task"} if self._launched else {}
        kinds |= {path: "recent" for path in recent if path not in kinds and path not in drafts}
        kinds |= {path: "" for path in self._nearby or () if path not in kinds and path not in examples}
        # Until the search has ended, Enter would take a draft where the user expects the file that it copied.
        if self._nearby is not None:
            kinds |= {path: "draft" for path in drafts if path not in kinds}
        kinds |= {path: task_files.summary(path) for path in examples if path not in kinds and not self._cluster}
        known = {(option.text, option.note): option for option in self.options}
        options = []
        for path, kind in kinds.items():
            name = f"examples/{path.name}" if path in examples else task_files.short_name(path, client.caller.cwd)
            name = f"{name} (bundled)" if self._paths.get(name, path) != path and path in examples else name
            name = f"./{name}" if self._paths.get(name, path) != path else name
            self._paths[name] = path
            folder = self._launched_in if path == self._launched else None
            chosen = partial(self._open, Source(str(path), name, is_file=True, folder=folder))
            options.append(known.get((name, kind)) or Option(name, chosen, kind, f"{path.stem} {path.name}"))
        self.options = options

    def matching(self, typed: str) -> list[Option]:
        if not typed:
            return list(self.options)
        is_file = typed.lower().endswith((".yaml", ".yml")) and " " not in typed
        as_typed = Option(typed, partial(self._open, Source(typed, typed)), "file" if is_file else "command")
        files = super().matching(typed)
        # On a cluster, `ls` or `top` is a command even if some file's name has those letters.
        return [as_typed, *files] if self._cluster else [*files, as_typed]

    def _draw_preview(self, width: int) -> list[Line]:
        path = self._paths.get(self.selected.text) if self.selected else None
        if path is None:
            return [] if self.selected else fmt.wrap("Type a command, such as nvidia-smi.", width, fmt.MUTED)
        if (version := (path, task_files.stamp(path))) not in self._previews:
            self._previews[version] = highlight(task_files.preview(path))
        return self._previews[version]

    def _empty(self, width: int) -> list[Line]:
        return [fmt.centre(fmt.line("There is no task file under this folder.", fmt.MUTED), width)]

    def redraw(self) -> None:
        super().redraw()
        self._preview.label(Labels(self.selected.text if self.selected else "", active=False))

    async def leave_for_choice(self) -> None:
        """Keep the picker open under the form, so that the user can go back to it."""

    async def _open(self, source: Source) -> None:
        await self.app.push_screen(LaunchForm(source, on=self._cluster, values=self._values))
