"""BLAS's threads gain little on the denotation's products, and spin on the compiler's cores."""

from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from threading import Lock

from threadpoolctl import threadpool_limits  # pyright: ignore[reportMissingTypeStubs]

_lock, _limit, _holders = Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Generator[None]:
    """The setting is the whole process's, so the last caller to leave restores it."""
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(threadpool_limits(1, "blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()
