"""`netc fmt` changes only white space, and only once. tests/mutations.py tries it on odd texts."""

import json
import re
from pathlib import Path

import pytest
from mutations import words

from netc.dsl import format_source

ROOT = Path(__file__).parent.parent
SHIPPED = [
    x for folder in ("nets", "examples", "dsl/prelude") for x in (ROOT / folder).glob("*.net")
]
MESSY, TIDY = "net n(x:[4]){x|>relu}", "net n(x: [4]) { x |> relu }\n"

LAYOUTS = {
    "spaces": (
        "const  a:int? =-1*( 2+3 );block f(x :[ ..s,d ],k:list<int> =0 .. 3)->[d]{x [1 : ,::2].a}",
        "const a: int? = -1 * (2 + 3);\n\n"
        "block f(x: [..s, d], k: list<int> = 0..3) -> [d] { x[1:, ::2].a }\n",
    ),
    "statements": (
        "net n(x: [4]) { let y = x; y }",
        "net n(x: [4]) {\n    let y = x;\n    y\n}\n",
    ),
    "pipes lead their lines": (
        "net n(x: [4])\n{\n\tx |>\n dense(2) |> relu |>\n\t\t dense(3)\n as out }",
        "net n(x: [4]) {\n    x\n    |> dense(2) |> relu\n    |> dense(3) as out\n}\n",
    ),
    "branches": (
        "const a = if b {\n1 }\nelse { 2 };",
        "const a = if b {\n    1\n} else {\n    2\n};\n",
    ),
    "tables": (
        "const a = [\n(1,16,same),\n(6,320,valid),\n];",
        "const a = [\n    (1,  16, same),\n    (6, 320, valid),\n];\n",
    ),
    "comments": (
        "\n\n#top  \n\n\n\nconst a = 1;# one\n"
        "const bb = [ # open\n# inner\n2 # two\n# last\n];\n#end",
        "#top\n\nconst a = 1;  # one\nconst bb = [  # open\n    # inner\n    2  # two\n"
        "    # last\n];\n#end\n",
    ),
    "a comment holds its break": (
        "const a = f(x) # why\nas b;",
        "const a = f(x)  # why\n    as b;\n",
    ),
    "a string is not code": ('const a = "x  #y,z";', 'const a = "x  #y,z";\n'),
    "only comments": ("# nothing yet", "# nothing yet\n"),
    "nothing": ("\n \n", ""),
}


@pytest.mark.parametrize("case", LAYOUTS)
def test_layout(case):
    before, after = LAYOUTS[case]
    assert format_source(before) == after
    assert format_source(after) == after


def test_a_long_pipe_breaks_before_its_calls():
    text = format_source("net n(x: [4]) { x" + " |> dense(100) |> relu" * 9 + " }")
    assert text == "net n(x: [4]) {\n    x\n" + "    |> dense(100) |> relu\n" * 9 + "}\n"


@pytest.mark.parametrize("path", sorted(SHIPPED), ids=lambda path: path.name)
def test_a_shipped_file_is_formatted_and_survives_being_crushed(path):
    text = path.read_text("utf-8")
    assert format_source(text) == text
    crushed = re.sub(r"(#.*\n)|\s+", lambda found: found[1] or " ", text)
    formatted = format_source(crushed)
    assert words(formatted) == words(text)
    assert format_source(formatted) == formatted
    assert max(len(line.partition("#")[0].rstrip()) for line in formatted.splitlines()) <= 100


def test_a_windows_file_stays_one():
    saved = "\ufeff# größer\r\n" + MESSY
    assert format_source(saved) == "\ufeff# größer\r\n" + TIDY.replace("\n", "\r\n")


def test_the_command_formats_a_folder_but_not_its_hidden_ones(command):
    files = [Path(name) for name in ("a.net", "deep/b.net", ".venv/c.net", "d.txt")]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text(MESSY)
    asked = command("fmt --check .")
    assert (asked.status, asked.out) == (1, "would format a.net\nwould format deep/b.net\n")
    assert {file.read_text() for file in files} == {MESSY}
    assert command("fmt .").status == 0
    assert [file.read_text() for file in files] == [TIDY, TIDY, MESSY, MESSY]
    again = command("fmt --check --json .")
    assert (again.status, json.loads(again.out)["unchanged"]) == (0, ["a.net", "deep/b.net"])


def test_a_file_that_does_not_parse_is_left_alone_and_the_rest_are_done(command):
    Path("a.net").write_text(MESSY[:-1])
    Path("b.net").write_text(MESSY)
    done = command("fmt a.net absent.net b.net")
    assert (done.status, done.out) == (2, "formatted b.net\n")
    assert "a.net:1:13: this `{` is never closed" in done.err
    assert "absent.net doesn't exist" in done.err
    assert Path("a.net").read_text() == MESSY[:-1]
