"""Call functions in a child process, whose crash or hang is an error here and not the end."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from threading import Event, Lock, Thread, Timer
from typing import IO, Any, ParamSpec, Self, TypeVar

from ..graph.errors import NetcError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_LAST_WORDS = 600


class Crash(NetcError):
    """The child ended without an answer. The message says how, as in `was killed by SIGABRT`."""


class Child:
    """One process serves every call, and another takes over once it has died.

    It is a fresh interpreter, since jax can't be forked, and `multiprocessing` would run the
    user's script again.
    """

    def __init__(self, timeout: float | None = None) -> None:
        self._timeout, self._calling = timeout, Lock()
        self._start()

    def _start(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        self._end = weakref.finalize(self, _end, self._process, self._log)

    def call(
        self,
        function: Callable[Parameters, Result],
        *arguments: Parameters.args,
        **keywords: Parameters.kwargs,
    ) -> Result:
        """`function` must be importable. What it raises is raised here."""
        request = pickle.dumps((function, arguments, keywords), pickle.HIGHEST_PROTOCOL)
        with self._calling:
            if not self._end.alive:
                self._start()
            raised, answer = self._exchange(request)
        if raised:
            raise answer
        return answer

    def _exchange(self, request: bytes) -> tuple[bool, Any]:
        process, late = self._process, Event()
        assert process.stdin and process.stdout
        logged = os.fstat(self._log.fileno()).st_size
        watchdog = Timer(self._timeout or 0, lambda: (late.set(), process.kill()))
        try:
            if self._timeout:
                watchdog.start()
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            how = (
                f"gave no answer in {self._timeout:g} s" if late.is_set() else _how(process.wait())
            )
            self._log.seek(logged)
            words = _last_words(self._log.read().decode(errors="replace"))
            self.close()
            raise Crash(f"{how}: {words}" if words else how) from None
        except BaseException:  # an answer that came now would be taken for the next call's
            self.close()
            raise
        finally:
            watchdog.cancel()

    def close(self) -> None:
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _end(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    process.kill()
    process.communicate()
    log.close()


def _how(status: int) -> str:
    if status < 0:
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with status {status}"


def _last_words(log: str) -> str:
    """What a library says before it aborts, without the stack that follows."""
    return log.partition("*** Check failure stack trace")[0].strip()[-_LAST_WORDS:]


def serve() -> None:
    """The child's side. It ends as soon as its parent does, even in the middle of a call."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    Thread(target=listen, daemon=True).start()
    while True:
        try:
            function, arguments, keywords = pickle.loads(requests.get())
            answer = False, function(*arguments, **keywords)
        except Exception as error:
            answer = True, _portable(error)
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


def _portable(error: Exception) -> Exception:
    """The error, or one with its words if it wouldn't survive the journey."""
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = (NetcError if isinstance(error, NetcError) else RuntimeError)(str(error))
    copy.add_note("".join(traceback.format_exception(error)))
    return copy
