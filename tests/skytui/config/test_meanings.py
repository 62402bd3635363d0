from pathlib import Path

from skytui.config.layer import setting_types
from skytui.config.meanings import MEANINGS


def test_every_setting_is_explained_in_the_app_as_in_the_docs():
    assert MEANINGS.keys() == {".".join(key) for key in setting_types()}
    rows = [row for page in (Path(__file__).parents[3] / "docs").rglob("*.md") for row in page.read_text().splitlines()]
    for key, meaning in MEANINGS.items():
        assert any(row.startswith(f"| `{key}` |") and meaning in row for row in rows), key
