"""The launch form: overrides, with the offers that they lead to."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from textual import events
from textual.widget import Widget

from skytui.background import in_thread
from skytui.model.cluster import Cluster
from skytui.model.errors import SkytuiError
from skytui.model.managed import ManagedRequest, Submitted
from skytui.model.offer import Plan
from skytui.model.operation import Operation
from skytui.model.requests import LaunchRequest, NeedsTrust
from tui import task_files, terminal
from tui.action_context import ActionContext
from tui.actions import Action
from tui.dialogs.conflict import confirm_conflict
from tui.dialogs.consent import Consent, ask_for_consent, ask_for_trust
from tui.dialogs.dialog import Dialog
from tui.launch.checker import Checker, task_text
from tui.launch.draft import Source
from tui.launch.fields import FormFields
from tui.launch.plan_text import draw_managed_plans, draw_plan
from tui.text import fmt
from tui.text.fmt import Line
from tui.widgets.lines import Lines
from tui.widgets.pane import Labels, Pane
from tui.widgets.yaml_text import annotate

_PAUSE = 0.15  # Seconds after a keystroke.
_WIDE = 120


class LaunchForm(Dialog):
    place = "form"

    def __init__(self, source: Source, *, on: Cluster | None = None, values: Mapping[str, str] | None = None) -> None:
        """With `on`, the task is run on that cluster as it is."""
        super().__init__(classes="full")
        self._on = on
        self._submit_when_checked = False
        self._sending = False
        self._edited: set[Path] = set()
        self.fields = FormFields(values or {}, for_exec=on is not None, cluster_has_ports=bool(on and on.ports))
        self.checker = Checker(source, self.fields, on.name if on else None, self.redraw, self._checked)
        self._plan_lines = Lines(self._draw_plan, classes="rest")
        self._plan_pane = Pane(self._plan_lines, active=False, classes="rest")

    def body(self) -> Widget:
        subject = self.checker.source.title
        title = f"Run {subject} on {self._on.name}" if self._on else f"Launch {subject}"
        form = Pane(self.fields, title=title, classes="fitted")
        task = Pane(Lines(self._draw_task, classes="rest"), title="Task", active=False, classes="side wide-only")
        sides = Widget(Widget(form, self._plan_pane, classes="side"), task, classes="sides")
        return Widget(sides, Lines(self._draw_command, classes="fitted"), classes="rest")

    def on_mount(self) -> None:
        self.set_focus(next(iter(self.fields.named.values())).input)
        self.checker.check()
        self.set_interval(1, self.checker.check)  # Another program may change the task's file.

    def action_context(self) -> ActionContext:
        return ActionContext(self.place, cluster=self._on, has_other_version=self.checker.source.other is not None)

    def on_resize(self, event: events.Resize) -> None:
        self.set_class(event.size.width < _WIDE, "narrow")

    def label_of(self, action: Action) -> str:
        other = "plain" if self.checker.draft.is_managed else "managed"
        labels = {"accept": "run" if self._on else "launch", "close": "back", "switch_managed": other}
        if self.checker.untrusted:
            labels["accept"] = "trust…"
        labels["switch_version"] = "present file" if self.checker.source.copy_of else "as launched"
        return labels.get(action.id, action.label)

    @property
    def is_checked(self) -> bool:
        return self.checker.is_current

    def on_input_changed(self) -> None:
        self.checker.check(_PAUSE)
        self.redraw()

    def _checked(self) -> None:
        wanted, self._submit_when_checked = self._submit_when_checked, False
        # Enter came before the price was on screen, so it counts only if there is none.
        if wanted and not any(plan.most_hourly for plan in self.checker.plans):
            self.do_accept()

    # Drawing.

    def redraw(self) -> None:
        super().redraw()
        busy = "starting…" if self._sending else "" if self.is_checked else "checking…"
        title = "Mistakes" if self.checker.draft.file_problems else "Plan" if self._on else "Offers"
        position = self._plan_lines.position
        more = fmt.line(position and f"{position} · {self.app.keymap.key('more_offers')}", fmt.MUTED)
        self._plan_pane.label(Labels(title, note=fmt.line(busy, fmt.BUSY), footnote=more, active=False))

    def _draw_task(self, width: int) -> list[Line]:
        problems = [each for each in self.checker.draft.file_problems if each.line]
        return annotate(self.checker.text, problems, width, only_faults=False)

    def _draw_plan(self, width: int) -> list[Line]:
        checker, draft = self.checker, self.checker.draft
        if draft.file_problems:
            return annotate(checker.text, draft.file_problems, width, only_faults=True)
        lines = fmt.error(checker.refusal, width)
        if checker.source.note:
            lines += fmt.warning(checker.source.note, width)
        if draft.request and not checker.untrusted:
            lines += [row for risk in checker.risks for row in fmt.warning(risk, width)]
        if draft.field_problems:
            lines.append(fmt.line("Correct the marked field.", fmt.MUTED))
        elif checker.untrusted:
            lines += fmt.wrap(
                f"This needs your trust first. {self.app.keymap.press('accept')} to decide.", width, fmt.BOLD
            )
            for item in checker.untrusted:
                lines += fmt.warning(item.describe(self.app.client.caller.cwd), width)
        elif checker.plans and draft.managed:
            lines += draw_managed_plans(draft.managed, checker.plans, checker.upload, width)
        elif checker.plans:
            lines += draw_plan(checker.plans[0], checker.upload, width)
        elif self._on:
            folder = "this folder" if draft.workdir == "." else draft.workdir
            files = f"It uploads {folder} as it is now." if folder else "It uploads nothing."
            lines += fmt.wrap(f"It joins the queue of {self._on.name}. {files} Setup and mounts are skipped.", width)
        for note in draft.notes:
            where = f"Line {note.line}: " if note.line else ""
            lines += fmt.wrap(f"{where}{note.message} {note.suggestion}", width, fmt.MUTED, fmt.line("· ", fmt.MUTED))
        return lines

    def _draw_command(self, width: int) -> list[Line]:
        return fmt.wrap(self.checker.draft.command, width - 1, fmt.MUTED, fmt.line(" $ ", fmt.ACCENT))[:3]

    # Keys.

    def do_next(self) -> None:
        self.focus_next("Input")

    def do_previous(self) -> None:
        self.focus_previous("Input")

    def do_more_offers(self) -> None:
        self._plan_lines.page(1)

    def do_earlier_offers(self) -> None:
        self._plan_lines.page(-1)

    def do_switch_managed(self) -> None:
        field = self.fields.named["managed"].input
        is_on = field.value.lower().startswith(("y", "t")) if field.value else self.checker.draft.is_managed
        field.value = "no" if is_on else "yes"

    def do_switch_version(self) -> None:
        source = self.checker.source
        assert source.other, "the action table checks it"
        self.checker.source = dataclasses.replace(source.other, other=dataclasses.replace(source, other=None))
        self.checker.check_afresh()

    def do_copy_command(self) -> None:
        self.app.copy(self.checker.draft.command, "the command")

    def do_edit_task(self) -> None:
        self.app.spawn(self._edit())

    async def _edit(self) -> None:
        path = self.checker.draft.path
        if path is None or path in task_files.examples():
            if path is None and self.checker.draft.request is None:
                raise SkytuiError("There is no task to edit.", fix="Go back, and pick a file or type a command.")
            text = task_files.movable_text(path) if path else task_text(self.checker.draft)
            path = task_files.new_draft(self.app.client.home, path.stem if path else "command", text)
            self.checker.source = dataclasses.replace(self.checker.source, entry=str(path), is_file=True)
        self._edited.add(path)
        try:
            await terminal.edit(self.app, path)
        finally:
            await self.fields.forget_asked()
            self.checker.check_afresh()

    def do_accept(self) -> None:
        draft, lacking = self.checker.draft, [plan.consent for plan in self.checker.plans]
        if not self.is_checked:
            self._submit_when_checked = True
            self.checker.check()
        elif draft.request is None:
            self.app.say("Correct the mistakes first.", "warning")
            self.fields.point_at_mistake()
        elif self.checker.untrusted:
            ask_for_trust(self.app, self.checker.untrusted, self.checker.check_afresh)
        elif draft.missing:
            self.fields.point_at_variable(draft.missing[0].name)
        elif not all(plan.offers or (draft.managed and plan.can_run_or_wait) for plan in self.checker.plans):
            self.app.say("No offer fits. Change Infra, GPUs or Nodes.", "warning")
        elif asking := next((each for each in lacking if each and each.worth_asking), None):
            ask_for_consent(self.app, asking.risk, asking.fix, lambda _: self.checker.check_afresh())
        elif not self._sending:
            request, name = draft.managed or draft.request, None if draft.managed else draft.request.cluster
            request = _confirmed(request, self.checker.plans)
            onto = [each for each in self.app.records.live_clusters() if each.name == name]
            send = partial(self._begin_sending, request)
            others = [job for each in onto for job in self.app.records.open_jobs(each.id)]
            if others and draft.request.on_conflict == "replace":
                send = partial(confirm_conflict, self.app, "replace", others, send)
            go_on = partial(self.app.list_filter.ask_first, onto, f"Run this on {name}?", "Run it", send)
            if risks := self.checker.risks:
                verb, consequence = "Run" if self._on else "Launch", "Go ahead only if you trust the task."
                self.app.call_later(self.app.push_screen, Consent(f"{verb} it?", risks, consequence, verb, go_on))
            else:
                go_on()

    def _begin_sending(self, request: LaunchRequest | ManagedRequest) -> None:
        if not self._sending:
            self._sending = True
            self.app.spawn(self._send(request))

    async def _send(self, request: LaunchRequest | ManagedRequest) -> None:
        app, client = self.app, self.app.client

        def send() -> Operation | Submitted:
            if isinstance(request, ManagedRequest):
                return client.managed.launch(request)
            return client.exec(request) if self._on else client.launch(request)

        try:
            begun = await in_thread(send)
        except SkytuiError as error:
            self.checker.refusal, self._sending = str(error), False
            if isinstance(error, NeedsTrust):  # A file has changed since the check.
                self.checker.check_afresh()
            if self.is_attached:
                return
            raise
        path = self.checker.draft.path
        if path and (path in self._edited or not task_files.is_draft(client.home, path)):
            task_files.remember(client.home, path)
        app.call_later(self._close_and_show, begun)  # This queues it behind key presses, which also change screens.

    async def _close_and_show(self, begun: Operation | Submitted) -> None:
        app = self.app
        if self in app.screen_stack:
            with app.batch_update():
                for _ in app.screen_stack[1:]:
                    await app.pop_screen()
                if isinstance(begun, Submitted):
                    await app.main.watch_managed(begun.ids[0])
                else:
                    await app.main.watch_operation(begun)


def _confirmed(request: LaunchRequest | ManagedRequest, plans: Sequence[Plan]) -> LaunchRequest | ManagedRequest:
    """Bind the request to the ceilings that are on the screen. An exec has no plan."""
    if isinstance(request, ManagedRequest):
        return replace(request, ceilings=tuple(plan.limits for plan in plans))
    return replace(request, ceilings=plans[0].limits) if plans else request
