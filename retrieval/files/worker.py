"""A process that reads files, so that a bad one can neither hang nor crash the caller."""

import json
import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import astuple

from contextmode.retrieval.errors import InvalidInputError, LimitError, UnavailableError
from contextmode.retrieval.files.formats import from_bytes
from contextmode.retrieval.files.passages import Parsed, Passage


class Worker:
    """Starts on first use, and again after it was stopped. It ends when its caller does."""

    def __init__(self, seconds: float, memory_bytes: int) -> None:
        self._seconds = seconds
        self._memory_bytes = memory_bytes
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def read(self, suffix: str, data: bytes) -> Parsed:
        with self._lock:
            try:
                reply = json.loads(self._ask(suffix, data))
            except BaseException:  # also Ctrl-C: a late reply must not answer the next file
                self._stop()
                raise
            if "error" in reply:
                if reply["is_limit"]:
                    self._stop()
                raise (LimitError if reply["is_limit"] else InvalidInputError)(reply["error"])
        passages = [
            Passage(text, heading, page, sheet, lines and (lines[0], lines[1]))
            for text, heading, page, sheet, lines in reply["passages"]
        ]
        return Parsed(reply["title"], passages)

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _ask(self, suffix: str, data: bytes) -> bytes:
        if self._process is None or self._process.poll() is not None:
            self._stop()
            self._process = self._start()
        process = self._process
        assert process.stdin and process.stdout
        deadline = time.monotonic() + self._seconds
        timer = threading.Timer(self._seconds, process.kill)
        timer.start()
        try:
            with suppress(OSError):  # it died, which the missing reply shows
                pickle.dump((suffix, data), process.stdin)
                process.stdin.flush()
            reply = process.stdout.readline()
        finally:
            timer.cancel()
        if reply.endswith(b"\n"):
            return reply
        if time.monotonic() >= deadline:
            raise LimitError(f"reading it passed the time limit of {self._seconds:g} s")
        raise LimitError("the reader stopped: the file is damaged, or past the limit on memory")

    def _start(self) -> subprocess.Popen[bytes]:
        # -P: the working folder may be one of documents, whose code must not be imported.
        command = [sys.executable, "-P", "-W", "ignore", "-m", __name__, str(self._memory_bytes)]
        path = os.pathsep.join(filter(None, sys.path))
        # openpyxl imports NumPy, whose threads would each reserve memory.
        env = os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}
        pipe = subprocess.PIPE
        try:
            return subprocess.Popen(
                command, stdin=pipe, stdout=pipe, env=env, start_new_session=True
            )
        except OSError as error:
            raise UnavailableError(f"cannot start the process that reads files: {error}") from error

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError), process:
                process.kill()


def _answer(suffix: str, data: bytes) -> dict[str, object]:
    try:
        parsed = from_bytes(suffix, data)
    except InvalidInputError as error:
        return {"error": str(error), "is_limit": isinstance(error, LimitError)}
    except MemoryError:
        return {"error": "reading it passed the limit on memory", "is_limit": True}
    except Exception as error:  # noqa: BLE001  on a damaged file, parsers raise anything
        return {"error": f"it is damaged ({type(error).__name__}: {error})", "is_limit": False}
    return {"title": parsed.title, "passages": [astuple(passage) for passage in parsed.passages]}


def _serve(memory_bytes: int) -> None:
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # a lower limit is already in force
            resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints must not mix with the replies
    with suppress(EOFError, BrokenPipeError):
        while True:
            # Replies are JSON, so that nothing made from a file is ever unpickled.
            print(json.dumps(_answer(*pickle.load(sys.stdin.buffer))), file=replies, flush=True)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
