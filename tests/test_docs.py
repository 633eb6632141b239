"""The manual's Python examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import netc

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    text = page.read_text("utf-8")
    blocks = re.findall(r"^(<!-- not run: .*?-->\n)?```python\n(.*?)^```", text, re.M | re.S)
    return [code for excuse, code in blocks if not excuse]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda x: x.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for code in examples(page):
        exec(compile(code, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda x: x.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def test_the_readmes_net_is_faithful():
    source = re.search(r"```net\n(.*?)```", PAGES[0].read_text("utf-8"), re.S)[1]
    assert netc.loads(source).verify(batch=32).ok


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
