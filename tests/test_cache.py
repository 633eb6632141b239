"""Machine code on disk."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import jax
import numpy as np
import pytest

from netc.runtime import cache, engine
from netc.runtime.engine import Executable

MODULE = """func.func @main(%x: tensor<2xf64>) -> tensor<2xf64> {
  %y = stablehlo.add %x, %x : tensor<2xf64>
  return %y : tensor<2xf64>
}"""
X = np.array([1 + 2.0**-40, 3])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NETC_CACHE", str(tmp_path))
    return tmp_path / "netc-executables"


@pytest.fixture
def compilations(monkeypatch):
    seen, honest = [], engine._compile
    monkeypatch.setattr(engine, "_compile", lambda *xs: seen.append(xs) or honest(*xs))
    return seen


def stored(key, content):
    return cache.cached(key, lambda: content, bytes)


@pytest.mark.device
def test_a_module_is_compiled_once(compilations):
    settings = dict(jax.config.values)
    for _ in range(2):
        np.testing.assert_array_equal(Executable(MODULE)(X)[0], 2 * X, strict=True)
    assert len(compilations) == 1
    assert jax.config.values == settings


def test_code_from_the_disk_runs_on_another_stream(compilations):
    for _ in range(2):
        moved = Executable(MODULE, engine.cpu_stream(0)).on(engine.cpu_stream(1))
        assert moved(X)[0].tolist() == (2 * X).tolist()
    assert len(compilations) == 1


def test_all_that_shapes_the_code_is_in_the_key(compilations, monkeypatch):
    cpu = jax.devices("cpu")[0]
    Executable(MODULE, cpu)
    assert Executable(MODULE.replace("add", "multiply"), cpu)(X)[0][1] == 9
    Executable(MODULE, cpu, options={"xla_cpu_prefer_vector_width": 128})
    Executable(MODULE, cpu, scratch=1)
    Executable(MODULE, engine.cpu_stream(0))
    for change in (
        lambda m: m.setattr(cache, "cpu_identity", lambda: "another CPU"),
        lambda m: m.setattr(engine, "cores", lambda: 1000),
        lambda m: m.setattr(engine.jaxlib.version, "__version__", "0.0.1"),
        lambda m: m.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false "),
    ):
        with monkeypatch.context() as context:
            change(context)
            Executable(MODULE, cpu)
    assert len(compilations) == 9
    Executable(MODULE, cpu)
    assert len(compilations) == 9


@pytest.mark.skipif(os.uname().machine != "x86_64" or os.uname().sysname != "Linux", reason="x86")
def test_the_cpu_is_known_by_its_features_and_not_its_clock():
    assert " sse2 " in cache.cpu_identity()
    assert "MHz" not in cache.cpu_identity()


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: b"",
        lambda x: x[: len(x) // 2],
        lambda x: x[:-99] + bytes([x[-99] ^ 1]) + x[-98:],
    ],
)
def test_a_damaged_entry_is_rebuilt(folder, compilations, damage):
    Executable(MODULE)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        assert Executable(MODULE)(X)[0][1] == 6
    assert len(compilations) == 2


def test_an_entry_that_is_whole_but_will_not_load_is_rebuilt():
    stored("key", b"no number")
    assert cache.cached("key", lambda: b"12", int) == 12
    assert stored("key", b"unused") == b"12"


def test_one_entry_cannot_stand_in_for_another(folder):
    stored("a", b"a"), stored("b", b"b")
    first, second = folder.iterdir()
    second.write_bytes(first.read_bytes())
    assert (stored("a", b"a"), stored("b", b"b")) == (b"a", b"b")


def test_writers_at_once_leave_one_whole_entry(folder):
    contents, together = [bytes([n]) * 300_000 for n in range(4)], Barrier(4)

    def write(content):
        return cache.cached("key", lambda: (together.wait(), content)[1], bytes)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(write, contents)) == contents
    assert len(list(folder.iterdir())) == 1
    assert stored("key", b"unused") in contents


def test_the_least_recently_used_make_room_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 4 << 18)
    (folder.parent / "thesis.txt").write_text("mine")
    for key in "abcd":
        stored(key, b"old")
        for entry in folder.iterdir():  # time passes
            os.utime(entry, (0, entry.stat().st_mtime - 10))
    stored("a", b"unused"), stored("e", b"old")
    assert len(list(folder.iterdir())) == 4
    assert [stored(key, b"new") for key in "acdeb"] == [b"old"] * 4 + [b"new"]
    assert (folder.parent / "thesis.txt").exists()


def test_only_a_private_folder_is_trusted(folder, monkeypatch):
    stored("key", b"old")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    with monkeypatch.context() as context:
        context.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert stored("key", b"new") == b"new"
    folder.chmod(0o777)
    assert stored("key", b"new") == b"new"
    folder.chmod(0o700)
    assert stored("key", b"new") == b"old"


@pytest.mark.parametrize("place", ["", "file/folder"])
def test_it_works_with_no_cache(tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    monkeypatch.setenv("NETC_CACHE", place)
    assert [stored("key", x) for x in (b"1", b"2")] == [b"1", b"2"]
    assert [x.name for x in tmp_path.iterdir()] == ["file"]


def test_by_default_it_lies_among_the_users_caches(tmp_path, monkeypatch):
    monkeypatch.delenv("NETC_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    stored("key", b"1")
    assert len(list(tmp_path.glob("netc/*/*"))) == 1
