"""Arrays and files as people really have them, and work that is too large for memory."""

import os
import stat
import subprocess
import sys
import zipfile

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import netc
from netc import NetcError
from netc.runtime import files, memory
from netc.runtime.arrays import read_arrays, write_arrays
from netc.runtime.engine import Executable

NET = netc.loads("net n(image: [3, 4, 5]) -> [2] { image |> flatten |> dense(2) }")
MODEL = NET.compile(NET.init(), engine="reference")
IMAGES = np.random.default_rng(0).integers(-64, 64, (2, 3, 4, 5)).astype("f4") / 8
"""Exact in every type of real."""


class Foreign:
    """Another library's tensor, which speaks DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "form",
    [
        jnp.asarray,
        lambda x: jnp.asarray(x, jnp.bfloat16),
        lambda x: x.astype(ml_dtypes.bfloat16),
        Foreign,
        lambda x: Foreign(np.repeat(x.astype("f8"), 2, axis=-1)[..., ::2]),
        lambda x: Foreign(jnp.asarray(x, jnp.bfloat16)),
        lambda x: [jnp.asarray(row) for row in x],
    ],
)
def test_another_librarys_array_gives_the_same_result(form):
    np.testing.assert_array_equal(MODEL(form(IMAGES)), MODEL(IMAGES), strict=True)
    np.testing.assert_array_equal(MODEL(form(IMAGES[0])), MODEL(IMAGES[0]), strict=True)


def test_weights_may_be_another_librarys_too():
    weights = {name: Foreign(x) for name, x in NET.init().items()}
    np.testing.assert_array_equal(NET.denote(weights, IMAGES), MODEL(IMAGES))


def run(path):
    given = read_arrays(path)
    return MODEL(**given) if isinstance(given, dict) else MODEL(given)


@pytest.mark.parametrize("dtype", ["<f8", "<f2", ">f4", ">f8", ">f2", "g"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "save",
    [np.save, np.savez, lambda file, x: np.savez_compressed(file, image=x)],
    ids=["npy", "unnamed", "compressed"],
)
def test_a_file_in_any_form_gives_the_same_result(tmp_path, dtype, order, save):
    for images in (IMAGES, IMAGES[0]):
        with (tmp_path / "données").open("wb") as file:
            save(file, np.asarray(images, dtype, order))
        np.testing.assert_array_equal(run(tmp_path / "données"), MODEL(images), strict=True)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (IMAGES.transpose(0, 2, 3, 1), r"channels-last; use np\.moveaxis\(x, -1, -3\)$"),
        (IMAGES[0].transpose(1, 2, 0), "channels-last"),
        (np.zeros((4, 5, 3), np.uint8), "channels-last.*, and scale 0–255 pixels"),
        (np.zeros((2, 3, 4, 5), np.uint8), "not uint8: scale 0–255 pixels"),
        (IMAGES.astype(complex), "not complex128"),
        (IMAGES.astype(str), "must hold floating-point numbers"),
        (IMAGES.reshape(2, -1), r"has shape \[2, 60\], not \[batch, 3, 4, 5\]$"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, images, message):
    np.save(tmp_path / "x.npy", images)
    with pytest.raises(NetcError, match=message):
        run(tmp_path / "x.npy")


def test_grey_images_are_told_that_they_lack_their_channel():
    with pytest.raises(NetcError, match=r"use np\.expand_dims\(x, -3\)"):
        netc.loads("net n(x: [1, 4, 5]) { x }").denote({}, np.zeros((7, 4, 5)))


def test_a_nan_does_not_hide_a_weight_out_of_range():
    net = netc.loads("net n(x: [2]) { state v: [2] = 1 within (0, 2); x * v }")
    for stray in (-1, 3):
        with pytest.raises(NetcError, match=f"v holds {stray}, outside its range"):
            net.denote({"v": np.array([np.nan, stray])}, [1.0, 1.0])


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_file_cut_anywhere_is_refused_in_one_line(tmp_path, save):
    path = tmp_path / "x"
    with path.open("wb") as file:
        save(file, IMAGES[0])
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(NetcError, match=r"^.*x is not a whole \.npy or \.npz file of numbers$"):
            read_arrays(path)


@pytest.mark.filterwarnings("ignore")
def test_an_archive_damaged_anywhere_is_refused_or_read_right(tmp_path):
    path = tmp_path / "x.npz"
    np.savez_compressed(path, image=IMAGES[0])
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            np.testing.assert_array_equal(run(path), MODEL(IMAGES[0]))
        except NetcError:
            refused += 1
    assert refused > len(whole) / 2


def test_other_files_are_refused_and_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    (tmp_path / "table.csv").write_text("1,2,3\n")
    with zipfile.ZipFile(tmp_path / "tensor.pt", "w") as archive:
        archive.writestr("tensor/data.pkl", b".")
    for path in list(tmp_path.iterdir()):
        with pytest.raises(NetcError, match="is not a whole"):
            read_arrays(path)
    with pytest.raises(NetcError, match=r"can't read .*: Is a directory"):
        read_arrays(tmp_path)


# Writing


@pytest.mark.parametrize("name", ["absent/y.npy", "file/y.npy", "folder"])
def test_an_output_that_cannot_be_written_is_one_line(tmp_path, name):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    with pytest.raises(NetcError, match=f"^can't write .*{name}: .*$"):
        write_arrays(tmp_path / name, {"y": IMAGES})
    assert sorted(x.name for x in tmp_path.rglob("*")) == ["file", "folder"]


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    path = tmp_path / "y"
    path.write_bytes(b"old")
    path.chmod(0o444)
    if os.geteuid() == 0:  # who may write anything
        monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(NetcError, match="Permission denied"):
        files.write_atomically(path, b"new")
    assert path.read_bytes() == b"old"


def test_a_link_and_a_private_mode_outlive_a_write(tmp_path):
    (tmp_path / "y").touch(0o600)
    (tmp_path / "link").symlink_to("y")
    files.write_atomically(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "y").read_bytes() == b"new"
    assert stat.S_IMODE((tmp_path / "y").stat().st_mode) == 0o600


def python(script, folder):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    environment["OPENBLAS_NUM_THREADS"] = "1"
    line = [sys.executable, "-c", script]
    return subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    "trouble",
    [
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))",
        "os.fsync = lambda _: os.kill(os.getpid(), 9)",
    ],
)
def test_a_write_that_runs_out_of_room_or_is_killed_leaves_the_old_file(tmp_path, trouble):
    (tmp_path / "y").write_bytes(b"old")
    imports = "import os, resource; from netc.runtime.files import write_atomically"
    done = python(f"{imports}; {trouble}; write_atomically('y', bytes(1000))", tmp_path)
    assert done.returncode == -9 or "can't write y: File too large" in done.stderr
    assert (tmp_path / "y").read_bytes() == b"old"


# Memory

WIDE = "net n(x: [40000]) { param w: [] = 1; sum(tanh(einsum('i,j->ij', x, x * w))) }"
WIDE = WIDE.replace("'", '"')


@pytest.fixture
def one_gibibyte(monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda: 1 << 30)


@pytest.mark.usefixtures("one_gibibyte")
@pytest.mark.parametrize("engine", ["xla", "iree", "reference"])
def test_a_tensor_larger_than_memory_is_refused_before_anything_is_compiled(engine):
    with pytest.raises(NetcError, match=r"gives \[40000, 40000\]\) needs at least .* is 1\.0 GiB"):
        netc.loads(WIDE).compile({"w": 1.0}, engine=engine)


@pytest.mark.usefixtures("one_gibibyte")
def test_a_batch_larger_than_memory_is_refused():
    with pytest.raises(NetcError, match=r"image as float64 needs at least 447\.0 GiB"):
        MODEL(np.broadcast_to(IMAGES[0], (10**9, 3, 4, 5)))
    net = netc.loads("net n(x: [2]) -> [2] { x |> dense(100000) |> batch_norm |> dense(2) }")
    x = np.ones((10_000, 2))
    with pytest.raises(NetcError, match=r"n at a batch of 10,000 .* needs at least 3\.7 GiB"):
        net.compile_grad()(net.init(), x, x)
    assert net.compile(net.init(), engine="reference")(x[:2]).shape == (2, 2)
    memory.footprint(net.graph(), 4, compiled=True).require(10_000)  # inference runs in tiles


@pytest.mark.usefixtures("one_gibibyte")
def test_a_module_whose_own_values_are_larger_than_memory_is_refused():
    square = "tensor<30000x30000xf32>"
    text = f"""func.func @main(%x: tensor<30000x8xf32>) -> tensor<8x30000xf32> {{
      %y = stablehlo.dot_general %x, %x, contracting_dims = [1] x [1]
        : (tensor<30000x8xf32>, tensor<30000x8xf32>) -> {square}
      %z = stablehlo.dot_general %x, %y, contracting_dims = [0] x [0]
        : (tensor<30000x8xf32>, {square}) -> tensor<8x30000xf32>
      return %z : tensor<8x30000xf32>
    }}"""
    with pytest.raises(NetcError, match=r"the compiled module needs at least 3\.4 GiB"):
        Executable(text, netc.runtime.engine.cpu_stream(0))


@pytest.mark.usefixtures("one_gibibyte")
def test_a_file_larger_than_memory_is_refused_unread(tmp_path):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "f4", (1 << 29,))  # all holes
    with pytest.raises(NetcError, match=r"x\.npy needs at least 2\.0 GiB"):
        read_arrays(tmp_path / "x.npy")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_cap_on_the_process_counts(tmp_path):
    done = python(
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))\n"
        f"import netc; netc.loads({WIDE!r}).denote({{'w': 1.0}}, [0.0] * 40000)",
        tmp_path,
    )
    assert "NetcError: n at a batch of 1" in done.stderr
    assert "there is 2.0 GiB" in done.stderr
