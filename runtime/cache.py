"""Machine code kept on disk, so that a module is compiled once for each user and machine.

An entry is code that will be run, so only a folder that nobody else can enter is trusted. A cache
that can't be used costs time and nothing else.
"""

import os
import platform
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from ..graph.errors import NetcError
from .files import write_atomically

Loaded = TypeVar("Loaded")

VARIABLE = "NETC_CACHE"
LIMIT = 1 << 30
_LEAST_CHARGE = 1 << 18
"""What an entry counts for at least, which bounds their number too."""
_DIGEST = sha256().digest_size
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "flags", "CPU ", "Features", "isa")


def cached(key: object, build: Callable[[], bytes], load: Callable[[bytes], Loaded]) -> Loaded:
    """`load(build())`, without the building if it was done for the same `repr(key)` and CPU."""
    folder = _private_folder()
    if folder is None:
        return load(build())
    name = sha256(repr((key, cpu_identity())).encode(errors="surrogatepass")).hexdigest()
    path = folder / name
    with suppress(Exception):  # whatever is wrong with an entry, the cure is to build it again
        return load(_read(path))
    content = build()
    with suppress(OSError, NetcError):
        if len(content) <= LIMIT // 4:
            write_atomically(path, _digest(path, content) + content)
            _evict(folder)
    return load(content)


def _private_folder() -> Path | None:
    chosen = os.environ.get(VARIABLE)
    if chosen == "":
        return None
    try:
        root = chosen or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "netc")
        folder = Path(root, "netc-executables").expanduser()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except (OSError, RuntimeError):
        return None
    return folder if _is_mine(status) and not status.st_mode & 0o077 else None


def _is_mine(status: os.stat_result) -> bool:
    return hasattr(os, "geteuid") and status.st_uid == os.geteuid()


def _digest(path: Path, content: bytes) -> bytes:
    """Of the name too, so that one entry can't stand in for another."""
    digest = sha256(path.name.encode())
    digest.update(content)
    return digest.digest()


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        digest, content = file.read(_DIGEST), file.read()
        if not _is_mine(os.fstat(file.fileno())) or digest != _digest(path, content):
            raise ValueError(f"{path} is damaged")
    with suppress(OSError):
        os.utime(path)
    return content


def _evict(folder: Path) -> None:
    """Keep the entries that were used last. Another writer may be removing some too."""
    entries: list[tuple[int, int, Path]] = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            status = path.stat()
            entries.append((status.st_mtime_ns, max(status.st_size, _LEAST_CHARGE), path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > LIMIT:
            path.unlink(missing_ok=True)


@cache
def cpu_identity() -> str:
    """Its model and features, as machines may share a home. Failing those, the machine's name."""
    lines: list[str] = []
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        while line := file.readline().strip():
            lines += [line] * line.startswith(_CPU_FIELDS)
    return "\n".join([platform.system(), platform.machine(), *(lines or [platform.node()])])
