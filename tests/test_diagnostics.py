"""Wrong programs get a clear message, and nothing gets a traceback."""

import random
import re
from pathlib import Path

import pytest

from netc import dsl
from netc.dsl import limits
from netc.graph.errors import NetcError

ERRORS = Path(__file__).parent / "errors"
FIXTURES = Path(__file__).parent / "nets"


def refusal(text, **consts):
    with pytest.raises(NetcError) as caught:
        dsl.loads(text, consts).elaborate(training=True)
    return str(caught.value)


def net(body):
    return f"net n(x: [4]) {{ {body} }}"


@pytest.mark.parametrize("path", sorted(ERRORS.glob("*.net")), ids=lambda path: path.stem)
def test_each_wrong_program_gets_the_message_beside_it(path, monkeypatch):
    monkeypatch.chdir(ERRORS)
    with pytest.raises(dsl.Diagnostic) as caught:
        dsl.load(path.name).elaborate(training=True)
    assert f"{caught.value}\n" == path.with_suffix(".txt").read_text(encoding="utf-8")


def test_the_caret_follows_tabs():
    *_, line, caret, _ = refusal("net n(x: [4]) {\n\tx\t|> rellu\n}").splitlines()
    assert caret.index("^^^^^") == line.index("rellu")


def test_a_long_line_is_cut_around_the_mistake():
    _, line, caret, _ = refusal(net("x" + " |> relu" * 100 + " |> rellu")).splitlines()
    assert len(line) < 140
    assert caret.index("^^^^^") == line.index("rellu")


def test_control_characters_are_not_echoed():
    message = refusal(net('require false, "\x1b[31mred"; x'))
    assert "red" in message
    assert "\x1b" not in message


def test_a_mistake_in_an_imported_file_is_shown_there(tmp_path):
    (tmp_path / "parts.net").write_text("block twice(x) {\n    x + x[1:]\n}\n")
    (tmp_path / "main.net").write_text('import "parts.net";\n' + net("twice(x)"))
    with pytest.raises(dsl.Diagnostic) as caught:
        dsl.load(tmp_path / "main.net").elaborate()
    assert str(caught.value).startswith(f"{tmp_path / 'parts.net'}:2:5: [4] and [3] differ")
    assert f"called at {tmp_path / 'main.net'}:2:" in str(caught.value)


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "wide.net").write_text(net("x"), encoding="utf-16")
    (tmp_path / "empty.net").touch()
    for name, message in [
        (tmp_path / "absent.net", "doesn't exist"),
        (tmp_path, "is not a file"),
        (tmp_path / "wide.net", "is not UTF-8"),
        (tmp_path / "empty.net", "has no net"),
        ("mobilenet", "did you mean `mobilenetv2`"),
        ("nul\0.net", "doesn't exist"),
    ]:
        with pytest.raises(NetcError, match=message):
            dsl.load(name)


DOUBLING = "".join(f"block b{i}(x) {{ b{i + 1}(b{i + 1}(x)) }}" for i in range(30))

BEYOND_LIMITS = {
    "source": ("#" * limits.SOURCE_BYTES + "\n" + net("x"), "is too large"),
    "brackets": (net("(" * 10_000 + "x" + ")" * 10_000), "brackets nest"),
    "long sum": (net("x" + " + x" * 10_000), "expressions nest"),
    "long negation": (net("-" * 10_000 + "x"), "expressions nest"),
    "chain of consts": (
        "".join(f"const c{i} = c{i + 1};" for i in range(999)) + "const c999 = 1;" + net("x"),
        "nest more than",
    ),
    "self-application": ("block f(g) { g(g) }" + net("f(f)"), "nest more than"),
    "one long loop": (net("x |> for i in 0..10 ** 9 { it }"), "too many"),
    "nested loops": (net("x |> for i in 0..9999, j in 0..9999 { it + 1 }"), "steps"),
    "doubling calls": (DOUBLING + "block b30(x) { x + 1 }" + net("b0(x)"), "steps"),
    "doubling list": (net("for i in 0..99 with a = [1] { [a, a] }"), "too many"),
    "deep list": (net("for i in 0..999 with a = [] { [a] }"), "lists nest"),
    "repeated list": (net("[0] * 10 ** 12"), "too many"),
    "power": (net("x * 9 ** 9 ** 9"), "too large"),
    "squaring": (net("x * for i in 0..99 with a = 2 { a * a }"), "too large"),
    "digits": (net("x * " + "9" * 30), "too large"),
    "name": (net("x as " + "a" * 10_000), "longer than"),
    "weight": (net("x |> dense(10 ** 12)"), "elements"),
    "input": ("net n(x: [100000, 100000]) { x }", "elements"),
    "outer product": (net("ones([99999, 1]) * ones([1, 99999])"), "elements"),
    "rank": (net("x |> for i in 0..99 { it[none] }"), "axes"),
}


@pytest.mark.parametrize("case", BEYOND_LIMITS)
def test_what_is_beyond_a_limit_is_refused(case):
    text, message = BEYOND_LIMITS[case]
    assert message in refusal(text).splitlines()[0]


def test_imports_nest_only_so_deep(tmp_path):
    for i in range(limits.IMPORT_DEPTH + 1):
        (tmp_path / f"{i}.net").write_text(f'import "{i + 1}.net" as inner;')
    with pytest.raises(NetcError, match="imports nest"):
        dsl.load(tmp_path / "0.net")


def mutate(text, rng, vocabulary):
    """Replace, drop or insert a few tokens. Most replacements keep the sort of token, to parse."""
    tokens = tokenise(text)
    for _ in range(rng.choice([1, 1, 2, 3])):
        i, roll = rng.randrange(len(tokens)), rng.random()
        alike = [word for word in vocabulary if word[0].isalnum() == tokens[i][0].isalnum()]
        if roll < 0.8:
            tokens[i] = rng.choice(alike)
        else:
            tokens[i : i + (roll < 0.9)] = [rng.choice(vocabulary)] * (roll >= 0.9)
    return " ".join(tokens)


def tokenise(text):
    pattern = r'"[^"]*"|list<|\d+\.\d+|\d+e-\d+|\w+|\.\.\.?|\|>|->|[=!<>]=|\*\*|//|\S'
    return re.findall(pattern, re.sub("#.*", "", text))


def test_mutated_sources_give_a_net_or_a_diagnostic():
    sources = [path.read_text() for path in sorted(FIXTURES.glob("*.net"))]
    vocabulary = sorted({*tokenise(" ".join(sources)), "0", "none", "inf", "true", "999999"})
    rng = random.Random(0)
    outcomes = set()
    for _ in range(1000):
        try:
            dsl.loads(mutate(rng.choice(sources), rng, vocabulary)).elaborate(training=True)
            outcomes.add("net")
        except dsl.Diagnostic as error:
            outcomes.add("diagnostic")
            assert "^" in str(error)
    assert outcomes == {"net", "diagnostic"}
