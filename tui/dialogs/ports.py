"""Forwards a port, and lists those that are forwarded."""

import re

from textual.widget import Widget

from skytui.model.cluster import Cluster
from skytui.model.errors import SkytuiError
from skytui.model.feed import Forward
from tui.action_context import ActionContext
from tui.dialogs.dialog import Dialog
from tui.state import forwards
from tui.text import fmt
from tui.text.fmt import Line
from tui.widgets.field import Field
from tui.widgets.lines import Lines
from tui.widgets.pane import Pane
from tui.widgets.rows import Column, Rows
from tui.widgets.table import Table


class Ports(Dialog):
    place = "ports"

    def __init__(self, cluster: Cluster | None) -> None:
        """Without a cluster, the dialog only lists the forwarded ports."""
        super().__init__()
        self._cluster = cluster
        self._error = ""
        declared = next((port for port in cluster.ports if port.isdigit()), "") if cluster else ""
        self._field = Field("Port", declared, "8888, or 9000:8888 for another port here")
        columns: list[Column[Forward]] = [
            Column("OPEN HERE", lambda each: fmt.line(forwards.address(each), fmt.BUSY)),
            Column("CLUSTER", lambda each: fmt.line(each.cluster), least=10),
            Column("PORT", lambda each: fmt.line(str(each.remote_port)), right=True),
        ]
        rows = Rows[Forward](lambda each: each, str, lambda each: each.local_port)
        self._table = Table(columns, rows, self._empty).add_class("ports")

    def body(self) -> Widget:
        error = Lines(lambda width: fmt.error(self._error, width) or [[]], classes="fitted")
        asking = [self._field, error] if self._cluster else []
        title = f"Forward a port of {self._cluster.name}" if self._cluster else "Forwarded ports"
        return Pane(Widget(*asking, self._table, classes="padded"), title=title)

    def on_mount(self) -> None:
        if self._cluster:
            self.set_focus(self._field.input)
            self._field.input.select_all()
        self.redraw()

    def action_context(self) -> ActionContext:
        return ActionContext(self.place, has_row=bool(self.app.forwards.open))

    def redraw(self) -> None:
        self.accepts = "forward" if self._cluster and self._field.value else "copy address"
        self._table.rows.replace(list(self.app.forwards.open))
        super().redraw()

    def on_input_changed(self) -> None:
        self.redraw()

    def _empty(self, width: int) -> list[Line]:
        hint = "" if self._cluster else f" {self.app.keymap.press('forward')} on a cluster."
        return [fmt.centre(fmt.line(f"No port is forwarded.{hint}", fmt.MUTED), width)]

    def do_accept(self) -> None:
        if self._cluster and self._field.value:
            ports = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", self._field.value)
            if ports and all(0 < int(port) < 65536 for port in ports.groups() if port):
                self.app.spawn(self._forward(self._cluster, int(ports[2]), int(ports[1]) if ports[1] else None))
            else:
                self._error = "Give a port from 1 to 65535, or LOCAL:REMOTE."
        elif forward := self._table.rows.selected:
            self.app.copy(forwards.address(forward), forwards.address(forward))

    async def _forward(self, cluster: Cluster, remote_port: int, local_port: int | None) -> None:
        try:
            forward = await self.app.forwards.add(cluster, remote_port, local_port)
        except SkytuiError as error:
            self._error = str(error)
            if not self.is_attached:
                raise
        else:
            self._error = self._field.input.value = ""
            self.app.say(f"Forwarding {forwards.describe(forward)} while skytui is open.", "good")

    def do_next(self) -> None:
        self._table.move(1)

    def do_previous(self) -> None:
        self._table.move(-1)

    def do_close_forward(self) -> None:
        if forward := self._table.rows.selected:
            self.app.forwards.close(forward)
            self.app.say(f"Closed {forwards.address(forward)}.")
