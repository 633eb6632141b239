"""Run the module in this folder, and compare its result with the expected one. Needs no netc.

`python run.py` runs it as about.json says it ran, and exits with 1 if the result is still wrong.
"""

# pyright: basic

import json
import sys
from pathlib import Path

import ml_dtypes
import numpy as np


def on_xla(text, inputs, device):
    import jax
    from jaxlib import xla_client

    jax.config.update("jax_enable_x64", True)
    if device and Path(device).is_file():
        xla_client.load_pjrt_plugin_dynamically("plugin", device)
        xla_client.initialize_pjrt_plugin("plugin")
        place = xla_client.make_c_api_client("plugin").local_devices()[0]
    else:
        place = jax.local_devices(backend=device)[0]
    devices, options = xla_client.DeviceList((place,)), xla_client.CompileOptions()
    compiled = place.client.compile_and_load(text, devices, options)
    return compiled.execute([jax.device_put(x, place) for x in inputs])


def on_iree(text, inputs, device):
    from iree import compiler, runtime

    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-input-demote-f64-to-f32=false"]
    code = compiler.compile_str(
        text, target_backends=["llvm-cpu"], input_type="stablehlo", extra_args=flags
    )
    assert code
    results = runtime.load_vm_flatbuffer(code, driver="local-task").main(*inputs)
    return results if isinstance(results, list | tuple) else [results]


def main():
    folder = Path(__file__).parent
    about = json.loads((folder / "about.json").read_text("utf-8"))
    inputs = [np.load(folder / f"input{number}.npy") for number in range(about["inputs"])]
    for number in about["bfloat16"]:
        inputs[number] = inputs[number].astype(ml_dtypes.bfloat16)
    run = {"xla": on_xla, "iree": on_iree}[about["engine"]]
    results = run((folder / "module.mlir").read_text("utf-8"), inputs, about["device"])
    actual = np.array(results[about["result"]], float)
    expected, tolerance = (np.load(folder / f"{name}.npy") for name in ("expected", "tolerance"))
    with np.errstate(invalid="ignore"):
        right = (np.abs(actual - expected) <= tolerance) | (actual == expected)
    right |= np.isinf(tolerance) | (np.isnan(actual) & np.isnan(expected))
    for cell in map(tuple, np.argwhere(~right)[:5].tolist()):
        print(f"at {cell}: {actual[cell]:.9g}, not {expected[cell]:.9g} ± {tolerance[cell]:.1e}")
    print(f"{(~right).sum()} of {np.isfinite(tolerance).sum()} cells are wrong")
    return int(not right.all())


if __name__ == "__main__":
    sys.exit(main())
