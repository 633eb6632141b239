"""Writing files so that a failure leaves the old one whole."""

import errno
import os
import secrets
import shutil
from pathlib import Path

from ..graph.errors import NetcError


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Write beside `path`, then rename over it. A pipe or a device is written as it is."""
    given = Path(path)
    try:
        if given.exists() and not given.is_file():
            given.write_bytes(data)
        else:
            _replace(Path(os.path.realpath(given)), data)
    except OSError as error:
        raise NetcError(f"can't write {given}: {error.strerror}") from error


def _replace(path: Path, data: bytes) -> None:
    if path.exists() and not os.access(path, os.W_OK):  # a rename wouldn't mind
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    draft = path.with_name(f".netc-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise NetcError(f"can't make the folder {path}: {error.strerror}") from error
