from skytui.files import uploads
from skytui.home import Home
from tests.support.trees import make


def test_a_git_file_is_sent_only_if_what_it_points_to_is(tmp_path):
    files = {
        "main/.git/modules/sub/HEAD": "ref: refs/heads/main\n",
        "main/sub/.git": "gitdir: ../.git/modules/sub\n",
        "main/linked/.git": f"gitdir: {tmp_path}/main/.git/modules/sub\n",
        "main/other/.git": "not a pointer",
    }
    make(tmp_path, "main/sub/a.py", **files)

    def sent(folder):
        return {each.path for each in uploads.listing(str(tmp_path / folder), Home()).entries if each.kind == "file"}

    assert sent("main") == {".git/modules/sub/HEAD", "sub/.git", "sub/a.py", "other/.git"}
    assert sent("main/sub") == {"a.py"}
    assert sent("main/linked") == set()
