import os
import sys
import tempfile
from types import SimpleNamespace

import pytest

# Tests share a GPU with the commands that they start.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# They compile into a cache of their own, which the workers of one run share.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="netc-tests-")
    os.environ["NETC_CACHE"] = _cache.name


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="fail, rather than skip, without a GPU")
    parser.addoption("--exhaustive", action="store_true", help="also run the long sweeps")


def has_gpu():
    from netc.runtime.engine import default_device

    return default_device().platform == "gpu"


def pytest_configure(config):
    if config.getoption("--gpu") and not has_gpu():
        raise pytest.UsageError("--gpu was given, but jax finds no GPU")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--exhaustive"):
        items[:] = [item for item in items if not item.get_closest_marker("exhaustive")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("jax finds no GPU")


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `netc LINE` in this process, in an empty folder."""
    from netc.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["netc", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ended.value.code, out=out, err=err)

    return run
