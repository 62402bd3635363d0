"""The checks of a trial's machine, from its launch to its autodown."""

import asyncio
import contextlib
import random
import re
import shlex
import tempfile
import time
from pathlib import Path
from secrets import token_hex

import asyncssh
from msgspec.structs import replace

from core.agent.methods import Methods
from core.engine.rpc.clusters import ClusterCalls
from core.engine.trial.records import Sheet
from core.provision.capabilities import SelfEnding
from core.provision.contract import MachineState
from core.remote.readiness import keep_trying
from skytui import display
from skytui.model.errors import NodeError, SkytuiError, Unreachable
from skytui.model.infra import Result
from skytui.model.job import Job
from skytui.model.operation import Operation
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Autostop, Resources
from skytui.model.settings import ProvisionSettings
from skytui.model.states import ClusterStatus, JobStatus, WorkStatus
from skytui.model.task import Task

# The other steps of a launch prepare and check the node.
_CHECK_OF_STEP = {"plan": "create", "create": "create", "ssh": "ssh", "timers": "timers", "sync": "", "submit": ""}
_LAUNCH_CHECKS = ("create", "ssh", "node", "timers")
_CHECKED = "✓ checked: "  # A launch logs this only for a node with no fault at all.
_ABOUT_FLAGS = re.compile(r"--(?:retry-until-up|max-hourly-cost)[^.]*\.")  # `launch` has these, and a trial does not.
_PAYLOAD = 1 << 20
_PORTS = range(20000, 30000)  # These are below the ranges for outgoing connections and for Kubernetes's node ports.
_PRINT_TOKEN = "tail -n 1 payload"
# It ends by itself, so that it cannot hold the idle timer once the engine has gone.
_SERVER = """
import contextlib, signal, socket
signal.alarm({limit})
server = socket.create_server(({host!r}, {port}))
while True:
    with contextlib.suppress(OSError), server.accept()[0] as client:
        client.settimeout(5)
        if client.makefile().readline().strip() == {token!r}:
            client.sendall({token!r}[::-1].encode())
            break
"""


class Checks:
    def __init__(self, sheet: Sheet) -> None:
        self._sheet, self._engine, self._caller = sheet, sheet.engine, sheet.caller
        self._admission = ClusterCalls(sheet.engine, sheet.runner)
        self._token = token_hex(16)

    @property
    def _settings(self) -> ProvisionSettings:
        return self._engine.context(self._caller).settings.provision

    @property
    def _limit(self) -> float:
        """A machine takes a while to shut down, and its provider's listing lags behind that."""
        return self._settings.check_timeout + 2 * self._settings.settle_time

    async def run(self, request: LaunchRequest) -> None:
        sheet = self._sheet
        if not await self._launch(request):
            return
        with sheet.check("upload"):
            await self._upload()
        with sheet.check("port"):
            await self._port()
        if sheet.cluster.can_stop:
            for name, check in (("stop", self._stop), ("start", self._start)):
                with sheet.check(name):
                    await check()
                if sheet.result_of(name) == "failed":
                    return
        else:
            for name in ("stop", "start"):
                sheet.mark(name, "skipped", "Does not apply: these machines cannot be stopped.")
        with sheet.check("autodown"):
            await self._autodown()

    async def _launch(self, request: LaunchRequest) -> bool:
        sheet, wanted = self._sheet, request.task.resources[0]
        sheet.mark("create", "running")
        try:
            with contextlib.suppress(SkytuiError):  # The launch reports it, and may quote the account in an error.
                account = await self._engine.accounts.check(wanted.cloud or "", wanted.region, sheet.context)
                sheet.anonymiser.learn_account(account)
            launch = await self._admission.launch(self._caller, replace(request, cluster=sheet.name), {})
            await sheet.finish(launch, self._show_launch)
        except SkytuiError as error:
            unfinished = [name for name in _LAUNCH_CHECKS if sheet.result_of(name) in ("waiting", "running")]
            sheet.mark((*unfinished, "timers")[0], "failed", _ABOUT_FLAGS.sub("", str(error)).strip())
            return False
        return True

    def _show_launch(self, operation: Operation) -> None:
        """After a failover the steps begin again, so those after the present one wait again."""
        sheet, is_reached = self._sheet, True
        for name in _LAUNCH_CHECKS:
            steps = [step for step in operation.steps if _CHECK_OF_STEP.get(step.name, "node") == name]
            began = sheet.trial.started_at if name == "create" else steps[0].started_at
            undone = [step for step in steps if step.status is not WorkStatus.SUCCEEDED]
            if not is_reached:
                sheet.mark(name, "waiting")
            elif undone:
                sheet.mark(name, "running", undone[0].detail, started_at=began or time.time(), limit=undone[0].limit)
                is_reached = False
            else:
                sheet.mark(name, *self._finding(name, operation), started_at=began, ended_at=steps[-1].ended_at)

    def _finding(self, name: str, launch: Operation) -> tuple[Result, str]:
        if name == "node":
            found = [line.removeprefix(_CHECKED) for line in self._sheet.log_of(launch) if line.startswith(_CHECKED)]
            return ("passed", f"It has {found[-1]}.") if found else ("warning", "The notes say what was found.")
        if name == "timers":
            enforcer = self._engine.clusters.find(self._sheet.name, ended=True).autostop_enforcer
            return ("warning", "Only an engine holds them.") if enforcer == "engine" else ("passed", "")
        return "passed", ""

    async def _upload(self) -> None:
        with tempfile.TemporaryDirectory(prefix="skytui-trial-") as folder:
            Path(folder, "payload").write_text(f"{token_hex(_PAYLOAD // 2)}\n{self._token}\n")
            job = await self._submit(Task(workdir=folder, run=_PRINT_TOKEN))
        await self._require_token(job)
        self._sheet.mark(
            "upload", "passed", f"A job read an upload of {display.size(_PAYLOAD)}, and its log came back."
        )

    async def _port(self) -> None:
        sheet, port, limit = self._sheet, random.choice(_PORTS), self._limit
        host = "127.0.0.1" if self._engine.provider(sheet.cluster.id, sheet.context).traits.one_machine else ""
        server = _SERVER.format(host=host, port=port, token=self._token, limit=int(limit) + 1)
        resources = (Resources(ports=(str(port),)),)
        job = await self._submit(Task(run=f"python3 -c {shlex.quote(server)}", resources=resources, allow_from=()))
        endpoint = sheet.cluster.endpoints.get(str(port))

        async def attempt() -> None:
            if self._engine.jobs.find(sheet.cluster, job.id).status.ended:
                await self._output(job)
            await self._greet(endpoint, port)

        await keep_trying(attempt, limit, "provision.check_timeout", lambda error: sheet.waiting(error, limit))
        await self._output(job)
        if problem := sheet.cluster.ports_problem:
            sheet.mark("port", "warning", f"A job's port answered only through a forward. {problem}")
        else:
            sheet.mark("port", "passed", f"A job's port answered {'directly' if endpoint else 'through a forward'}.")

    async def _greet(self, endpoint: str | None, port: int) -> None:
        sheet = self._sheet
        try:
            async with asyncio.timeout(self._settings.ssh_timeout):
                reader: asyncio.StreamReader | asyncssh.SSHReader[bytes]
                writer: asyncio.StreamWriter | asyncssh.SSHWriter[bytes]
                if endpoint:
                    host, _, number = endpoint.rpartition(":")
                    reader, writer = await asyncio.open_connection(host.strip("[]"), int(number))
                else:
                    link = await sheet.context.link(sheet.placement.machines[0].ssh)
                    reader, writer = await link.connection.open_port("localhost", port)
                with contextlib.closing(writer):
                    writer.write(f"{self._token}\n".encode())
                    answer = await reader.readexactly(len(self._token))
        except (OSError, EOFError, asyncssh.Error) as error:
            raise Unreachable(f"The job's port does not answer: {str(error) or 'timed out'}.") from error
        if answer != self._token[::-1].encode():
            raise NodeError("Another program answers at the job's port.")

    async def _stop(self) -> None:
        ticket = self._admission.ticket(self._caller, self._sheet.name)
        await self._sheet.finish(self._admission.stop(self._caller, ticket))
        self._sheet.mark("stop", "passed")

    async def _start(self) -> None:
        sheet = self._sheet
        start = await sheet.finish(self._admission.start(self._caller, sheet.name, None, False, False))
        # A start holds the timer for a minute, which would delay the autodown.
        head = sheet.placement.machines[0]
        await (await sheet.context.link(head.ssh)).channel.call(head.id, Methods.hold, name=start.id, held=False)
        if has_file := sheet.result_of("upload") == "passed":
            await self._require_token(await self._submit(Task(run=_PRINT_TOKEN)))
        sheet.mark("start", "passed", "A job found the uploaded file again." * has_file)

    async def _autodown(self) -> None:
        sheet, cluster = self._sheet, self._sheet.cluster
        if cluster.autostop_enforcer == "engine" and not await self._node_would_try():
            sheet.mark("autodown", "skipped", "Does not apply: without a node key, only an engine ends these machines.")
            return
        # The watcher is what would finish the teardown for a node that cannot.
        await sheet.runner.watchers.stop(cluster.id)
        timer = Autostop(idle_minutes=0, down=True, wait_for="none")
        ticket = self._admission.ticket(self._caller, cluster.id)
        await sheet.finish(self._admission.set_autostop(self._caller, ticket, timer))
        enforcer = sheet.cluster.autostop_enforcer
        self._engine.links.drop(sheet.placement.machines[0].ssh)
        state, waited = await self._await_end(may_stop=enforcer == "node, then engine")
        if state is MachineState.GONE:
            sheet.mark("autodown", "passed", "The machine ended itself, with no help from the engine.")
        elif state is MachineState.STOPPED and enforcer == "node, then engine":
            sheet.mark("autodown", "warning", "The machine stopped itself. Its disk bills until an engine deletes it.")
        elif enforcer == "engine":
            sheet.mark("autodown", "warning", "The machine did not end itself, so it bills until an engine ends it.")
        else:
            raise NodeError(f"The machine did not end itself: it is {state} {waited} after its timer was due.")

    async def _node_would_try(self) -> bool:
        """Some nodes try to end themselves, though their provider does not promise that they may."""
        sheet, placement = self._sheet, self._sheet.placement
        provider = self._engine.provider(sheet.cluster.id, sheet.context)
        if not (isinstance(provider, SelfEnding) and placement.order):
            return False
        return bool(await provider.ending_script(placement.order, placement.machines, down=True))

    async def _await_end(self, *, may_stop: bool) -> tuple[MachineState, str]:
        """Only list the machine. One that is on its way down gets the longer limit, and a laptop may have slept."""
        sheet, began, state = self._sheet, time.time(), MachineState.UNKNOWN
        while True:
            limit = self._settings.provider_timeout if state is MachineState.STOPPING else self._limit
            overdue, problem = time.time() - began > limit, ""
            try:
                state = (await sheet.runner.watchers.listings.look(sheet.cluster.id))[0].state
            except SkytuiError as error:
                if overdue:
                    raise
                state, problem = MachineState.UNKNOWN, f" {error.message}"
            if sheet.cluster.status is not ClusterStatus.UP:
                raise NodeError(f"The cluster is {sheet.cluster.status} ({sheet.cluster.reason}), so nothing is shown.")
            if overdue or state is MachineState.GONE or (may_stop and state is MachineState.STOPPED):
                return state, display.duration(time.time() - began)
            sheet.waiting(f"Waiting for the machine to end itself. It is {state}.{problem}", limit)
            await asyncio.sleep(min(self._settings.watch_interval, 0.5 + (time.time() - began) / 10))

    async def _submit(self, task: Task) -> Job:
        request = LaunchRequest(task=replace(task, name="trial"), cluster=self._sheet.name)
        operation = await self._sheet.finish(await self._admission.exec(self._caller, request, {}))
        return self._engine.jobs.find(self._sheet.cluster, operation.job_id)

    async def _require_token(self, job: Job) -> None:
        if self._token not in await self._output(job):
            raise NodeError("The job's log lacks what the uploaded file holds.")

    async def _output(self, job: Job) -> str:
        """Wait for the job to succeed, and return its log."""
        sheet, limit = self._sheet, self._limit
        sheet.waiting("Waiting for a job.", limit)
        with self._engine.feed.listen((job.cluster_id, job.id)) as changed, contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limit):
                while not (job := self._engine.jobs.find(sheet.cluster, job.id)).status.ended:
                    await changed.wait()
                    changed.clear()
        output = self._engine.logs.text(self._engine.home.job_log(job.cluster_id, job.id))
        if job.status is not JobStatus.SUCCEEDED:
            why = job.reason if job.status.ended else f"after {limit:g} s; provision.check_timeout raises that"
            raise NodeError(" ".join([f"Its job is {job.status} ({why}).", *output.splitlines()[-1:]]))
        return output
