"""Every example, and every Python block of the README and the docs, runs."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    p
    for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(p.read_text("utf-8"))
]


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(path, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [str(path)])
    runpy.run_path(str(path), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed
    assert not re.search(r"\bnan\b", printed)


@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_page(path, capsys):
    exec(compile("\n".join(BLOCK.findall(path.read_text("utf-8"))), path.name, "exec"), {})
    assert capsys.readouterr().out
