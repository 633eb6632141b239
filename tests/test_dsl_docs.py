"""The manual's pages on the language say what the compiler does."""

import re
from pathlib import Path

import pytest

from netc import dsl
from netc.dsl import limits, modules, parser
from netc.dsl.builtins import BUILTINS

DOCS = Path(__file__).parent.parent / "docs"
LANGUAGE, PRELUDE = ((DOCS / page).read_text("utf-8") for page in ("language.md", "prelude.md"))
EXAMPLES = re.findall(r"```net\n(.*?)```\n(?:\n```text\n(.*?)\n```)?", LANGUAGE + PRELUDE, re.S)


@pytest.mark.parametrize(
    ("text", "message"), EXAMPLES, ids=[re.search(r"net (\w+)", text)[1] for text, _ in EXAMPLES]
)
def test_an_example_compiles_or_gets_the_message_shown(text, message):
    try:
        printed = "".join(map(str, dsl.loads(text, name="example.net").warnings()))
    except dsl.Diagnostic as error:
        printed = str(error)
    assert printed == message


def test_every_name_is_listed():
    listed = set(re.findall(r"`(\w+)[`(]", PRELUDE))
    assert {*BUILTINS, *modules.prelude_sources()} - listed == set()


def test_the_blocks_have_the_parameters_and_defaults_shown():
    shown = re.findall(r"`((\w+)\([^`]*\))`", PRELUDE)
    blocks = [(text, name) for text, name in shown if name in modules.prelude_sources()]
    assert len(blocks) > 50
    for text, name in blocks:
        (documented,) = parser.parse_file(f"block {text} {{ 0 }}", "page")
        ours, theirs = (
            [repr((x.name, x.default)) for x in block.parameters]
            for block in (modules.PRELUDE_MODULE.find(name).item, documented)
        )
        assert ours == theirs


def test_the_keywords_and_limits_are_those_shown():
    words = re.search(r"The keywords are `(.*?)`", LANGUAGE, re.S)[1].split()
    assert set(words) == set(re.findall(r'"([a-z]+)"', parser.GRAMMAR.read_text()))
    table = re.findall(r"\| ([\d,]+)[ a-z]* \|$", LANGUAGE.partition("## Limits")[2], re.M)
    stated = {n for name, n in vars(limits).items() if name.isupper() and "_STEPS" not in name}
    assert {int(number.replace(",", "")) for number in table} == stated
