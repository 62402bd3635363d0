"""Keeps a draft, and its plans, in step with what is typed into the launch form and with the task's file."""

import asyncio
import dataclasses
from collections.abc import Callable, Sequence

from skytui.background import in_thread
from skytui.files import uploads
from skytui.model.errors import InvalidName, SkytuiError
from skytui.model.managed import ManagedRequest
from skytui.model.offer import Plan, UploadSize
from skytui.model.requests import LaunchRequest, NeedsTrust, Untrusted
from skytui.task.dump import to_yaml
from skytui.task.secrets import redact
from tui import task_files
from tui.launch.draft import Answers, Draft, Source
from tui.launch.fields import FormFields
from tui.launch.plan_text import OFFERS_SHOWN
from tui.launch.prepare import LastWorkdirs, prepare
from tui.text import risks
from tui.text.fmt import Line
from tui.widgets.yaml_text import highlight

_ASK_AGAIN = 0.1  # Seconds.


class Checker:
    def __init__(
        self, source: Source, fields: FormFields, on: str | None, changed: Callable[[], None], done: Callable[[], None]
    ) -> None:
        """`on` is the cluster of an exec. `changed` is called when there is more to show, and `done` after a check."""
        self.source = source
        self.draft = Draft()
        self.text: list[Line] = []  # The task's YAML, highlighted.
        self.plans: list[Plan] = []  # One for each task.
        self.upload: UploadSize | str | None = None  # A string says why it cannot be measured.
        self.refusal = ""  # The error with which the engine refused the task.
        self.untrusted: Sequence[Untrusted] = ()
        self.risks: list[str] = []  # With any of these, the form asks before it sends.
        self._fields, self._on, self._changed, self._done = fields, on, changed, done
        self._checked: Answers | None = None  # The answers from which the draft and the plans were made.
        self._measured: set[str] | None = None  # The local paths that `upload` belongs to.
        self._busy = False

    @property
    def is_current(self) -> bool:
        return self._checked == self._answers()

    def _answers(self) -> Answers:
        read = (self.source.entry, self.source.flags.env_file, self.source.flags.secret_file)
        stamps = tuple((path, task_files.stamp(path)) for path in read if path)
        return dataclasses.replace(self._fields.answers(), stamps=stamps)

    def check(self, pause: float = 0) -> None:
        if not self._busy and not self.is_current:
            self._busy = True
            self._fields.app.spawn(self._check_until_current(pause))

    def check_afresh(self) -> None:
        """Check again even though the answers are the same, since the task itself may have changed."""
        self._checked = self.upload = None
        self.check()

    async def _check_until_current(self, pause: float) -> None:
        try:
            while self._fields.is_attached and not self.is_current:
                await asyncio.sleep(pause)
                await self._check_once(self._answers())
        finally:
            self._busy = False
        if self._fields.is_attached:
            self._done()

    async def _check_once(self, answers: Answers) -> None:
        app = self._fields.app
        caller, last = app.client.caller, LastWorkdirs(app)
        taken = [cluster.name for cluster in app.records.live_clusters()]
        draft = await in_thread(
            lambda: prepare(self.source, answers, caller=caller, taken=taken, on=self._on, last=last)
        )
        text = await in_thread(lambda: highlight(task_text(draft)))
        if not self._fields.is_attached:
            return
        if draft.is_managed != self.draft.is_managed:
            self.plans = []
        self.draft, self.text, self.refusal, self.untrusted = draft, text, "", ()
        await self._fields.show(draft, is_first=self._checked is None)
        self._changed()
        plans: list[Plan] = []
        if request := draft.request:
            if (sources := uploads.sources(request.task)) != self._measured or not isinstance(self.upload, UploadSize):
                self._measured, self.upload = sources, None if sources != self._measured else self.upload
                app.spawn(self._measure_upload(request))
            try:
                if self._on:
                    await in_thread(lambda: app.client.trust.require("exec", request))
                    await self._find_risks([], answers)
                else:
                    plans = await self._rank(request, draft.managed, answers)
            except NeedsTrust as error:
                self.untrusted = error.untrusted
            except SkytuiError as error:
                if isinstance(error, InvalidName):
                    draft.add_problem("cluster", str(error))
                    draft.request = None
                else:
                    self.refusal = str(error)
                    await self._find_risks([Plan()], answers)  # Enter tries the launch even so.
        self.plans, self._checked = plans, None if any(plan.pending for plan in plans) else answers

    async def _rank(self, request: LaunchRequest, managed: ManagedRequest | None, answers: Answers) -> list[Plan]:
        """Fetch the plans, showing the offers so far while slower providers answer."""
        fields, client = self._fields, self._fields.app.client

        def ask() -> list[Plan]:
            return client.managed.plan(managed, OFFERS_SHOWN) if managed else [client.plan(request, first=OFFERS_SHOWN)]

        while True:
            plans = await in_thread(ask)
            await self._find_risks(plans, answers)
            if not any(plan.pending for plan in plans) or not fields.is_attached or answers != self._answers():
                return plans
            self.plans, self._checked = plans, answers if all(plan.offers for plan in plans) else None
            self._changed()
            await asyncio.sleep(_ASK_AGAIN)

    async def _find_risks(self, plans: list[Plan], answers: Answers) -> None:
        client, source, draft = self._fields.app.client, self.source, self.draft
        assert draft.request
        tasks, managed = draft.managed.tasks if draft.managed else [draft.request.task], draft.managed
        # Examples and drafts are trusted, and a task that has not changed was confirmed before.
        is_known = draft.path and (draft.path in task_files.examples() or task_files.is_draft(client.home, draft.path))
        chose_infra = bool(answers.fields.get("infra") or is_known or (source.other and not source.note))
        kind = {"managed": bool(managed), "mounts": not (self._on or (managed and managed.pool))}
        self.risks = await in_thread(
            lambda: risks.of_launch(tasks, plans, client.caller, client.host, chose_infra=chose_infra, **kind)
        )

    async def _measure_upload(self, request: LaunchRequest) -> None:
        client = self._fields.app.client
        try:
            upload: UploadSize | str = await in_thread(lambda: client.upload_size(request.task))
        except SkytuiError as error:
            upload = str(error)
        if uploads.sources(request.task) == self._measured:
            self.upload = upload


def task_text(draft: Draft) -> str:
    """Return the draft's YAML, without secrets."""
    if draft.path:
        return task_files.preview(draft.path)
    return to_yaml(redact(draft.request.task)) if draft.request else ""
