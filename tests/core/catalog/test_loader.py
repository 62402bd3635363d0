"""Tests the download of price lists from a real HTTP server."""

import os
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from core.catalog.lists import state_changes
from core.catalog.loader import PriceListLoader
from core.catalog.source import Source, source_of
from skytui.model.errors import ProviderError
from skytui.model.requests import Caller, LaunchRequest
from tests.support.price_lists import LAMBDA, task_with, write_lists
from tests.support.pseudo_terminal import PseudoTerminal
from tests.support.waiting import eventually

RAISED = LAMBDA.replace("0.75", "0.95")
TIMEOUT = 60


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.paths.append(self.path)
        body = server.body.encode()
        self.send_response(404 if self.path.startswith("/gone") else server.status)
        self.send_header("Content-Length", str(len(body) + server.missing))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2])
        server.flowing.wait()
        self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.status, server.missing, server.paths = LAMBDA, 200, 0, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.flowing = threading.Event()
        server.flowing.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.flowing.set()
        server.shutdown()


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "cache" / "lambda.csv"


def loader_of(server, copy):
    return PriceListLoader("lambda", Source(urls=(server.url,)), copy)


def make_old(copy, hours):
    copy.parent.mkdir()
    copy.write_text(LAMBDA)
    os.utime(copy, (time.time() - hours * 3600,) * 2)


async def quote(loader):
    answer = (await loader.prices(TIMEOUT)).quote(task_with("accelerators: A10").resources[0])
    return answer.offers[0].price, " ".join(answer.warnings)


async def test_a_fresh_list_is_fetched_once_for_all_engines(server, copy):
    first = loader_of(server, copy)
    assert await quote(first) == await quote(first) == await quote(loader_of(server, copy)) == (0.75, "")
    assert server.paths == ["/lambda/vms.csv"]
    assert list(copy.parent.iterdir()) == [copy]


async def test_the_mirror_stands_in(server, copy):
    assert await quote(PriceListLoader("lambda", Source(urls=(f"{server.url}/gone", server.url)), copy)) == (0.75, "")
    assert server.paths == ["/gone/lambda/vms.csv", "/lambda/vms.csv"]


async def test_an_old_list_serves_while_a_new_one_comes(server, copy):
    make_old(copy, 72)
    server.body = RAISED
    server.flowing.clear()
    loader = loader_of(server, copy)
    assert await quote(loader) == (0.75, "The prices of lambda are 3d old. Newer ones are being fetched.")
    await eventually(lambda: server.paths)
    assert copy.read_text() == LAMBDA
    server.flowing.set()
    await eventually(lambda: not loader.state.loading)
    assert await quote(loader) == (0.95, "")
    assert copy.read_text() == RAISED


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"status": 503}, "127.0.0.1 answered 503"),
        ({"missing": 100}, "broke off"),
        ({"body": "<html>Sign in</html>\n" * 50}, "has no column"),
        ({"body": RAISED[:-2]}, "arrived incomplete"),
        ({"body": LAMBDA[: LAMBDA.index("gpu_8x")]}, "arrived incomplete"),
        ({"body": RAISED.partition("\n")[0] + "\na,,,1,1,1,b,,\n"}, "arrived incomplete"),
        ({"url": "http://"}, "unreachable"),
    ],
    ids=["error", "dropped", "portal", "cut", "cut at a line", "short", "no host"],
)
async def test_after_a_bad_download_the_last_good_list_serves(server, copy, fault, cause):
    make_old(copy, 9)
    vars(server).update(fault)
    loader = loader_of(server, copy)
    await quote(loader)
    await eventually(lambda: not loader.state.loading)
    price, warning = await quote(loader)
    assert (price, copy.read_text()) == (0.75, LAMBDA)
    assert "are 9h old" in warning
    assert cause in warning
    assert not loader.state.loading, "it is not tried again at once"


async def test_offline_with_a_damaged_copy_there_is_no_list(server, copy):
    make_old(copy, 1)
    copy.write_text("\0\0")
    server.shutdown()
    server.server_close()
    loader = PriceListLoader("lambda", Source(urls=(server.url.replace("//", "//me:hunter2@"),)), copy)
    with pytest.raises(ProviderError, match=r"127.0.0.1 is unreachable. Check SKYTUI_CATALOG_URL") as caught:
        await quote(loader)
    assert "hunter2" not in str(caught.value)


async def test_lists_come_side_by_side_with_progress(server, tmp_path):
    server.body = LAMBDA + "\n" * 300_000
    server.flowing.clear()
    loaders = [PriceListLoader(cloud, Source(urls=(server.url,)), tmp_path / cloud) for cloud in ("lambda", "nebius")]
    for loader in loaders:
        loader.refresh(TIMEOUT)
    halfway, done = set(), {}
    async for state in state_changes(loaders, until_fresh=True):
        if state.loading and 0 < state.received < state.total == len(server.body):
            halfway.add(state.cloud)
        if len(halfway) == 2:
            server.flowing.set()
        if state.gpus:
            done[state.cloud] = len(state.gpus)
    assert done == {"lambda": 4, "nebius": 4}


def test_a_plan_shows_the_progress_of_a_first_download(server, sandbox):
    server.body = LAMBDA + "\n" * 300_000
    server.flowing.clear()
    sandbox.env["SKYTUI_CATALOG_URL"] = server.url
    with PseudoTerminal(
        sandbox.command("launch", "--dryrun", "--infra", "lambda"), sandbox.env, sandbox.project
    ) as tty:
        tty.wait_for("downloading price lists: lambda 4")
        request = LaunchRequest(task=task_with("infra: lambda"))
        assert re.fullmatch(r"lambda \(price list: 4\d%\)", sandbox.client.plan(request, first=1).pending[0])
        server.flowing.set()
        assert tty.finish() == 0
    assert sandbox.client.price_downloads() == []


async def test_a_folder_is_read_again_when_it_changes(tmp_path, copy):
    caller = Caller(user="me", home="/", cwd=str(tmp_path), variables={"SKYTUI_CATALOG_URL": "lists"})
    loader = PriceListLoader("lambda", source_of(caller), copy)
    with pytest.raises(ProviderError, match="No such file"):
        await quote(loader)
    write_lists(tmp_path / "lists", {"lambda": LAMBDA})
    assert await quote(loader) == (0.75, "")
    write_lists(tmp_path / "lists", {"lambda": RAISED + "\n"})
    assert await quote(loader) == (0.95, "")
    write_lists(tmp_path / "lists", {"lambda": "oops"})
    price, warning = await quote(PriceListLoader("lambda", source_of(caller), copy))
    assert price == 0.95
    assert "has no column" in warning
