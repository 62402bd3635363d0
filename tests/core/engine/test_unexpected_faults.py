"""An unexpected exception in work that nobody waits for is logged, and the work is tried again."""

import asyncio
import contextlib
from functools import partial
from types import SimpleNamespace

from core.engine.budgets.controller import BudgetController
from core.engine.monitor.cluster_poller import ClusterPoller
from core.engine.state.records import Access, Placement
from core.engine.state.unsettled_orders import UnsettledOrders
from core.provision.contract import Order
from core.store.records import Store
from skytui.model.offer import Offer
from skytui.model.requests import Caller
from skytui.model.resources import Resources
from tests.support.waiting import LIMIT, until


def break_the_poller(tally):
    def count(_):
        with tally.open("a") as file:
            file.write(".")

    ClusterPoller.tick, BudgetController.tick = lambda _: 1 / 0, count


def test_a_controller_that_keeps_failing_ends_neither_the_engine_nor_the_others(sandbox):
    tally = sandbox.write("tally", "")
    assert sandbox.fork_engine(partial(break_the_poller, tally))
    pid = sandbox.client.engine_status().pid
    until(lambda: len(tally.read_text()) >= 3)
    assert sandbox.client.stop_engine().pid == pid
    assert sandbox.home.engine_log.read_text().count("ZeroDivisionError") == 1
    sandbox.home.engine_log.write_text("")  # The sandbox fails a test whose engine has logged a traceback.


async def test_an_order_is_swept_again_after_an_unexpected_exception(tmp_path, caplog):
    swept, caller = [], Caller(user="me", home="/", cwd="/")

    async def terminate(order, machines, reporter):
        swept.append(order.name)
        if len(swept) == 1:
            raise KeyError("a reply of a new shape")

    names = {"name": "o", "cluster_id": "c", "cluster": "c", "home_id": "h", "owner": "me"}
    order = Order(**names, offer=Offer(cloud="aws", price=1), resources=Resources(), num_nodes=1)
    with contextlib.closing(Store(tmp_path / "state.db")) as store:
        account = lambda *_, **__: contextlib.nullcontext(SimpleNamespace(terminate=terminate))  # noqa: E731
        orders = UnsettledOrders(store, account)
        orders.add(Placement(caller=caller, order=order, access=Access("aws", None, "1", caller)), settle_time=0)
        async with asyncio.timeout(LIMIT):
            while orders.open:
                await asyncio.sleep(0.05)
        assert swept == ["o", "o"]
        assert not UnsettledOrders(store, account).open
    assert "a reply of a new shape" in caplog.text
