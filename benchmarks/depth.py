"""How the time to check and to lower a net grows with its depth, in seconds of this process."""

import gc
import time

import netc

SOURCE = """
const depth = 1;

block residual(x: [c, h, w]) {
    let wide = x |> conv2d(4 * c, 1) |> batch_norm |> relu6;
    x + (wide |> conv2d(4 * c, 3, groups = 4 * c) |> relu6 |> conv2d(c, 1))
}

net deep(x: [16, 28, 28]) -> [10] {
    x |> for _ in 0..depth { it |> residual } |> global_avg_pool |> dense(10)
}
"""
DEPTHS = 10, 100


def seconds(work, *arguments):
    gc.collect()
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def main():
    netc.loads(SOURCE).lower()  # the imports and the prelude
    nets = {depth: netc.loads(SOURCE, depth=depth) for depth in DEPTHS}
    works = {"check": lambda depth: netc.loads(SOURCE, depth=depth).check()} | {
        f"lower {mode} {target}": lambda depth, mode=mode, target=target: nets[depth].lower(
            4, mode=mode, target=target
        )
        for mode in ("infer", "train")
        for target in ("portable", "cpu")
    }
    print(f"{'blocks':22}{DEPTHS[0]:8}{DEPTHS[1]:8}{'ratio':>8}")
    for name, work in works.items():
        shallow, deep = (seconds(work, depth) for depth in DEPTHS)
        print(f"{name:22}{shallow:8.2f}{deep:8.2f}{deep / shallow:8.1f}")


if __name__ == "__main__":
    main()
