"""A source can ask only so much, and checking takes time in proportion to the net."""

import json
import subprocess
import sys
from itertools import count

import pytest

import netc
from netc import dsl
from netc.dsl import limits
from netc.graph.errors import NetcError


def net(body):
    return f"net n(x: [4]) {{ {body} }}"


DOUBLING = "".join(f"block b{i}(x) {{ b{i + 1}(b{i + 1}(x)) }}" for i in range(30))

BEYOND_LIMITS = {
    "source": ("#" * limits.SOURCE_BYTES + "\n" + net("x"), "is too large"),
    "cycle": ('import "cycle.net";' + net("x"), "imports form a cycle"),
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
    "path": (net("(" * 10 + "x" + f" as {'a' * 250})" * 10), "path is longer"),
    "parameters": (f"block f({','.join(f'a{i}' for i in range(1001))}) {{ 0 }}", "parameters"),
    "nested types": (f"const a: {'list<' * 10_000}int{'>' * 10_000} = [];", "expressions nest"),
    "wide type": (net(f"(0..9999) is list<{'bool | ' * 999}int>"), "steps"),
    "rank": (net("x |> for i in 0..99 { it[none] }"), "axes"),
}


CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (512 << 20,) * 2)
import netc

def refusal(path):
    try:
        netc.load(path).check()
    except Exception as error:
        return isinstance(error, netc.NetcError), (str(error) or repr(error)).splitlines()[0]

json.dump({case: refusal(f"{case}.net") for case in sys.argv[1:]}, sys.stdout)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a cap on memory")
def test_what_is_beyond_a_limit_is_refused_in_512_mib(tmp_path):
    for case, (text, _) in BEYOND_LIMITS.items():
        (tmp_path / f"{case}.net").write_text(text)
    line = [sys.executable, "-c", CAPPED, *BEYOND_LIMITS]
    refusals = json.loads(subprocess.check_output(line, cwd=tmp_path))
    for case, (_, message) in BEYOND_LIMITS.items():
        ours, said = refusals[case]
        assert (case, ours, message in said) == (case, True, True), said


def test_imports_nest_only_so_deep(tmp_path):
    for i in range(limits.IMPORT_DEPTH + 1):
        (tmp_path / f"{i}.net").write_text(f'import "{i + 1}.net" as inner;')
    with pytest.raises(NetcError, match="imports nest"):
        dsl.load(tmp_path / "0.net")


DEEP = {
    "loop": lambda n: net(f"x |> for i in 0..{n} {{ it + (it |> dense(4) |> batch_norm) }}"),
    "statements": lambda n: net("let x = x + dense(x, 4);" * n + "x"),
    "instance": lambda n: net("layer d = dense(4); x" + " |> d |> dropout(0.1)" * n),
    "unused": lambda n: net("let y = dense(x, 4);" * n + "x"),
    "requirements": lambda n: net(
        f"for i in 0..{n} with b = batch_size {{ require b > 0; b + 1 }} * x"
    ),
}


def calls(text):
    """How many Python and C functions it takes to check it, which no other load changes."""
    counter = count()
    sys.setprofile(lambda *_: next(counter))
    try:
        netc.loads(text).check()
    finally:
        sys.setprofile(None)
    return next(counter)


@pytest.mark.parametrize("form", DEEP)
def test_ten_times_the_depth_is_ten_times_the_work(form):
    netc.loads(DEEP[form](1)).check()  # the prelude is parsed once
    assert calls(DEEP[form](150)) < 10.5 * calls(DEEP[form](15))
