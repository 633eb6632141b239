"""Imports point one way, because two meanings that share code would share its bugs."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "graph": set(),
    "dsl": {"graph", "lark"},
    "semantics": {"graph", "numpy", "scipy"},
    "lower": {"graph", "numpy", "jax", "jaxlib", "ml_dtypes"},
}


def imports(package):
    """The other packages of netc, and the libraries, that a package names."""
    for file in (ROOT / package).rglob("*.py"):
        depth = len(file.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            match node:
                case ast.ImportFrom(module=str(module), level=level) if level in (0, depth):
                    yield module.partition(".")[0]
                case ast.ImportFrom(level=level) if level != depth:
                    pass
                case ast.Import(names=names) | ast.ImportFrom(names=names):
                    yield from (alias.name.partition(".")[0] for alias in names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_a_lower_layer_imports_only_what_it_may(package):
    found = set(imports(package))
    assert found
    assert found - sys.stdlib_module_names <= MAY_IMPORT[package]


def loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return {name.partition(".")[0] for name in done.stderr.split()}


def test_check_imports_neither_jax_nor_numpy():
    loaded = loaded_by(
        "from netc.cli.main import application\n"
        "application(None)(['check', 'mobilenetv2'], standalone_mode=False)"
    )
    assert "lark" in loaded
    assert loaded.isdisjoint({"jax", "jaxlib", "numpy"})


def test_the_denotation_imports_no_jax():
    loaded = loaded_by(
        "import netc, numpy\nnet = netc.load('cifar8')\n"
        "net.denote(net.init(), numpy.ones((1, 3, 32, 32)))"
    )
    assert "numpy" in loaded
    assert loaded.isdisjoint({"jax", "jaxlib"})
