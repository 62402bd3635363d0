"""python, pip, uv and conda on a VM whose image has none of them. pip is real; uv and conda are small fakes."""

import functools
import http.server
import io
import tarfile
import threading
import zipfile
from pathlib import Path

import pip
import pytest

from skytui.model.states import JobStatus

SERVER, PORT = "10.77.0.254", 8099
CONDA_INSTALLER = r"""
mkdir -p "$4/bin" && cat >"$4/bin/conda" <<'END' && chmod +x "$4/bin/conda"
#!/bin/bash
[ "$1" = shell.bash ] || exec echo "conda $*"
echo 'conda() { if [ "$1" = activate ]; then export CONDA_PREFIX=$2; else '"$0"' "$@"; fi; }'
END
"""


def wheel(folder, name, files):
    details = f"{name}-1.dist-info"
    files |= {
        f"{details}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
        f"{details}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        f"{details}/RECORD": "",
    }
    archive(folder / f"{name}-1-py3-none-any.whl", files)


def archive(path, files):
    with zipfile.ZipFile(path, "w") as zipped:
        for name, content in files.items():
            zipped.writestr(name, content)


def fill(folder):
    top = Path(pip.__path__[0])
    sources = [path for path in top.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    files = {str(path.relative_to(top.parent)): path.read_bytes() for path in sources}
    archive(folder / "pip.pyz", files | {"__main__.py": "import runpy; runpy.run_module('pip', run_name='__main__')"})
    wheel(folder, "pip", files | {"pip-1.dist-info/entry_points.txt": "[console_scripts]\npip = pip._internal:main\n"})
    wheel(folder, "answer", {"answer.py": "print(42)"})
    (folder / "conda").write_text(CONDA_INSTALLER)
    with tarfile.open(folder / "uv", "w:gz") as release:
        for name in ("uv", "uvx"):
            member, text = tarfile.TarInfo(f"release/{name}"), f'#!/bin/sh\necho {name} "$@" $UV_PYTHON'.encode()
            member.size = len(text)
            release.addfile(member, io.BytesIO(text))


@pytest.fixture
def downloads(sky, tmp_path):
    """The paths that nodes have asked for."""
    asked, folder = [], tmp_path / "downloads"
    folder.mkdir()
    fill(folder)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with http.server.ThreadingHTTPServer((SERVER, PORT), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        sky.open("aws")
        files = {"pip_url": "pip.pyz", "uv_url": "uv", "conda_url": "conda"}
        sky.box.always_configure(provision={key: f"http://{SERVER}:{PORT}/{name}" for key, name in files.items()})
        yield asked
        server.shutdown()


def lines_of(box, script):
    index = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": f"http://{SERVER}:{PORT}/", "PIP_TRUSTED_HOST": SERVER}
    output = box.output("c", box.exec("c", f"set -eu\n{script}", envs=index).job_id).decode()
    assert box.ended_job("c").status is JobStatus.SUCCEEDED, output
    return [line for line in output.splitlines() if not line.startswith("skytui:")]


def test_each_tool_is_fetched_when_it_is_first_called_and_stays(sky, downloads):
    box = sky.box
    box.launch("c", "aws", run="python -c 'print(1)'; python3 -c 'print(2)'")
    assert (box.output("c"), downloads) == (b"1\n2\n", [])
    first = "pip install -q answer; python -m answer; uv sync; conda activate mine; echo $CONDA_PREFIX"
    assert lines_of(box, first) == ["42", "uv sync", "mine"]
    later = "python3 -m answer; uvx ruff; bash -c 'conda list'; echo ${CONDA_PREFIX-none}"
    assert lines_of(box, later) == ["42", "uvx ruff", "conda list", "none"]
    assert lines_of(box, "python -m venv e; ls e/bin/pip; uv pip install --system x") == [
        "e/bin/pip",
        "uv pip install --system x /home/ubuntu/sky-user-env/bin/python",
    ]
    assert [downloads.count(path) for path in ("/pip.pyz", "/uv", "/conda")] == [1, 1, 1]


def test_a_failed_download_names_its_setting_and_conda_alone_makes_its_base_the_default(sky, downloads, tmp_path):
    box = sky.box
    (tmp_path / "downloads/pip.pyz").unlink()
    (tmp_path / "downloads/uv").write_text("<html>")
    box.launch("c", "aws", run="pip list || uv sync")
    assert box.ended_job("c").exit_code == 1
    assert all(text in box.output("c").decode() for text in ("404", "provision.pip_url", "provision.uv_url"))
    assert lines_of(box, "conda install numpy; echo $CONDA_PREFIX") == ["conda install numpy", "base"]
    assert lines_of(box, "echo $CONDA_PREFIX") == ["base"]


def test_what_an_image_has_is_not_shadowed_and_own_hosts_get_nothing(sky, downloads, monkeypatch):
    box, hosts = sky.box, sky.hosts
    hosts.pool(box, 1)
    box.launch("own", "ssh/lab", run="type -t python pip uv conda; ls")
    assert box.output("own") == b""

    def boot_a_fuller_image(number, boot=hosts.boot):
        boot(number)
        hosts.root(
            number,
            """rm /usr/lib/python3*/EXTERNALLY-MANAGED; mkdir -p /usr/lib/python3/dist-packages/pip; cd /usr/bin
            printf '#!/bin/sh\\n[ $1 = shell.bash ] && echo unset -f conda || echo own' | tee pip uv conda
            chmod +x pip uv conda""",
        )

    monkeypatch.setattr(hosts, "boot", boot_a_fuller_image)
    box.launch("c", "aws")
    script = "pip x; uv x; conda x; python -c 'import sys; print(sys.prefix)'"
    assert (lines_of(box, script), downloads) == (["own", "own", "own", "/usr"], [])
