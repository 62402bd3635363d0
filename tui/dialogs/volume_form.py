"""The form for a new volume. It is read by the reader of volume files, so both have the same rules."""

from collections.abc import Callable
from functools import partial

from textual.widget import Widget

from skytui.background import in_thread
from skytui.model.errors import InvalidFile, Problem, SkytuiError
from skytui.model.volume import VOLUME_TYPES, Volume, VolumeSpec
from skytui.volume import wording
from skytui.volume.load import KEYS, config_keys, load_volume, read_answers
from tui.dialogs.dialog import Dialog
from tui.text import fmt
from tui.text.fmt import Line
from tui.widgets.field import Field
from tui.widgets.lines import Lines
from tui.widgets.pane import Pane

# Each key has a label and a hint.
_FIELDS = {
    "name": ("Name", "what tasks call it, or the path of a volume's YAML"),
    "type": ("Type", "one of those below; its first letters are enough"),
    "infra": ("Infra", ""),
    "size": ("Size", "100Gi"),
    "use_existing": ("Existing", "no; yes registers one that is there already"),
    "labels": ("Labels", "KEY=VALUE …"),
    "namespace": ("Namespace", "the context's"),
    "storage_class_name": ("Class", "the default storage class"),
    "access_mode": ("Access", "ReadWriteOnce; ReadWriteMany for several nodes"),
    "volume_type": ("Kind", "gp3"),
    "iops": ("IOPS", "the kind's default"),
    "throughput": ("MiB/s", "the kind's default"),
    "host_path": ("Folder", "with Existing: a folder of yours"),
}


class VolumeForm(Dialog):
    place = "volume_form"
    accepts = "create"

    def __init__(self, applied: Callable[[Volume], None]) -> None:
        super().__init__()
        self._applied = applied
        self._fields = {key: Field(label, hint=hint) for key, (label, hint) in _FIELDS.items()}
        self._spec: VolumeSpec | None = None
        self._mistakes: tuple[Problem, ...] = ()
        self._notes: tuple[Problem, ...] = ()
        self._refusal = ""  # The error with which the engine refused the volume.
        self._tried = False
        self._sending = False

    def body(self) -> Widget:
        rows = [
            widget
            for key, field in self._fields.items()
            for widget in (field, Lines(partial(self._draw_remarks, key), classes="fitted"))
        ]
        return Pane(
            Widget(*rows, Lines(self._draw_outcome, classes="fitted gap"), classes="fitted"), title="New volume"
        )

    def on_mount(self) -> None:
        self.set_focus(self._fields["name"].input)
        self._check()

    def on_input_changed(self) -> None:
        self._refusal = ""
        self._check()

    @property
    def _file(self) -> str:
        name = self._fields["name"].value
        return name if "/" in name or name.lower().endswith((".yaml", ".yml")) else ""

    def _type(self) -> str:
        typed = self._fields["type"].value.lower()
        matches = [name for name in VOLUME_TYPES if typed and name.startswith(typed)]
        return matches[0] if len(matches) == 1 else typed

    def _check(self) -> None:
        type_name = self._type()
        kind = VOLUME_TYPES.get(type_name)
        unused = {"size": kind and not kind.sizes, "labels": kind and not kind.has_labels}
        shown = [key for key in (*KEYS, *config_keys(type_name)) if not unused.get(key)]
        for key, field in self._fields.items():
            field.display = key == "name" if self._file else key in shown
        self._fields["infra"].input.placeholder = kind.example_infra if kind else ""
        answers = {key: self._fields[key].value for key in shown} | {"type": type_name}
        try:
            self._spec, self._notes = load_volume(self._file, {}) if self._file else read_answers(answers)
            self._mistakes = ()
        except InvalidFile as error:
            self._spec, self._notes, self._mistakes = None, (), error.problems
        self.redraw()

    def _draw_remarks(self, key: str, width: int) -> list[Line]:
        """Draw a field's mistakes and notes. A field that is empty or being typed in shows no mistake yet."""
        field = self._fields[key]
        due = self._tried or (field.value and self.focused is not field.input)
        lines: list[Line] = []
        for problems, mark, style in ((self._mistakes if due else (), "✗", fmt.BAD), (self._notes, "!", fmt.WARN)):
            for problem in problems:
                if key == "name" if self._file else problem.source == key:
                    text = str(problem) if self._file else f"{problem.message} {problem.suggestion}"
                    lines += fmt.wrap(text, width, style, fmt.line(f"   {mark} ", style))
        return lines

    def _draw_outcome(self, width: int) -> list[Line]:
        if self._refusal:
            return fmt.wrap(self._refusal, width, fmt.BAD, fmt.line(" ✗ ", fmt.BAD))
        if self._sending:
            text = "Checking your credentials…"
        elif self._spec:
            text = f"Enter {'registers' if self._spec.use_existing else 'creates'} {wording.summary(self._spec)}."
        else:
            text = "" if self._file or self._type() in VOLUME_TYPES else f"Types: {', '.join(VOLUME_TYPES)}."
        return fmt.wrap(text, width, fmt.TEXT if self._spec else fmt.MUTED, fmt.line(" "))

    def _move(self, step: int) -> None:
        self._check()
        inputs = [field.input for field in self._fields.values() if field.display]
        at = next((index for index, each in enumerate(inputs) if each is self.focused), 0)
        self._fields["type"].input.value = self._type()
        self.set_focus(inputs[(at + step) % len(inputs)])

    def do_next(self) -> None:
        self._move(1)

    def do_previous(self) -> None:
        self._move(-1)

    def do_accept(self) -> None:
        self._tried = True
        self._check()
        if self._spec and not self._sending:
            self._sending, self._refusal = True, ""
            self.app.spawn(self._send(self._spec))

    async def _send(self, spec: VolumeSpec) -> None:
        app = self.app
        try:
            volume = await in_thread(lambda: app.client.apply_volume(spec))
        except SkytuiError as error:
            if not self.is_active:
                raise
            self._refusal = str(error)
            return
        finally:
            self._sending = False
        await self.do_close()
        self._applied(volume)
        if not volume.is_changing:
            app.say(f"Volume {volume.name} exists already.")
