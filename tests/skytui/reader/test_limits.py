"""What no reader takes. tests/skytui/reader/test_yaml.py has more ways to exceed the limits of YAML."""

import os
import threading

import pytest

from skytui.files.listing import list_tree
from skytui.model.errors import InvalidFile
from skytui.reader import text
from tests.support.readers import READERS, Reader

IGNORE_FILES = {
    name: Reader(name, "", lambda path: list_tree(str(path.parent)), ()) for name in (".gitignore", ".skyignore")
}
ALL = READERS | IGNORE_FILES
DOUBLING = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))
MERGING = "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}, *a{n}]}}\n" for n in range(30))


def refusal(reader, path, content=None):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InvalidFile, match=reader.name) as caught:
        reader.read(path)
    return str(caught.value)


@pytest.mark.parametrize("reader", ALL.values(), ids=ALL)
def test_too_much(reader, tmp_path):
    path, lines = tmp_path / reader.name, 1_000_000 if reader.is_yaml else 100_000
    assert f"more than {lines:,} lines" in refusal(reader, path, "\n" * (lines + 1))
    assert "binary file" in refusal(reader, path, b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    os.truncate(path, 1 << 40)
    assert "larger than 32 MB" in refusal(reader, path)
    if reader.is_yaml:
        assert "nests more than 64 levels" in refusal(reader, path, "a: " + "[" * 65 + "]" * 65)
        assert "aliases expanded" in refusal(reader, path, DOUBLING)
        assert "aliases expanded" in refusal(reader, path, MERGING)
    elif reader.name in IGNORE_FILES:
        assert ":2: This line has more than 4,096" in refusal(reader, path, "a\n" + "[" * 4097)
    else:
        assert "larger than 32 MB" in refusal(reader, path, "A=x\n" + "A=${A}${A}\n" * 50)


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_what_is_not_a_file(reader, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "WRITER_WAIT", 0)
    path = tmp_path / reader.name
    os.mkfifo(path)
    assert "This is a pipe" in refusal(reader, path)
    path.unlink()
    path.symlink_to("/dev/zero")
    assert any(cause in refusal(reader, path) for cause in ("a device", "larger than 32 MB"))
    path.unlink()
    path.mkdir()
    assert "This is a folder" in refusal(reader, path)


def test_a_named_pipe_whose_writer_waits_for_a_reader(tmp_path, monkeypatch):
    """As password managers serve an env file."""
    monkeypatch.setattr(text, "WRITER_WAIT", 60)
    reader, path = READERS["secrets.env"], tmp_path / "secrets.env"
    os.mkfifo(path)
    threading.Thread(target=path.write_text, args=[reader.text + "#" * 200_000], daemon=True).start()
    assert reader.read(path) == (reader.values, ())


def test_a_slow_writer_is_waited_for(tmp_path, monkeypatch):
    reader, (output, entry) = READERS["secrets.env"], os.pipe()

    def write_only_after_the_wait(*arguments):
        threading.Thread(target=lambda: (os.write(entry, reader.text.encode()), os.close(entry))).start()
        return [], [], []

    monkeypatch.setattr(text.select, "select", write_only_after_the_wait)
    with open(output):
        assert reader.read(f"/dev/fd/{output}") == (reader.values, ())


def test_an_ignore_file_that_lists_100_000_files(tmp_path):
    for name in ("99999.jpg", "100000.jpg"):
        (tmp_path / name).touch()
    (tmp_path / ".gitignore").write_text("".join(f"/{number}.jpg\n" for number in range(100_000)))
    assert [entry.path for entry in list_tree(str(tmp_path))] == ["", ".gitignore", "100000.jpg"]
