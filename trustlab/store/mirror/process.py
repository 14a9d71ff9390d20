"""MLflow's client in a process of its own.

On a database the client does a server's work, seconds of it, and in the driver's process that would hold up
the start of Ray and the report. Apart, it has the cores that those leave idle.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from trustlab.store.mirror.client import Experiment
from trustlab.store.mirror.experiment import Target

_START = "import sys; sys.path[:] = sys.argv[1:]; from trustlab.store.mirror.process import serve; serve()"


class ExperimentProcess:
    """Has the methods of `Experiment`. The process ends with this one, even if that is killed."""

    def __init__(self, target: Target) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, *map(os.path.abspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # After Ctrl-C it still has runs to mark as stopped.
        )
        try:
            self._call("open", target)
        except BaseException:
            self.close()
            raise

    def __getattr__(self, method: str) -> Any:
        return partial(self._call, method)

    def close(self) -> None:
        with suppress(OSError):
            self._process.communicate()

    def _call(self, method: str, *arguments: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()
            result, error = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            raise RuntimeError(f"MLflow's client ended with status {self._process.wait()}") from None
        if error is not None:
            raise RuntimeError(error)
        return result


def serve() -> None:
    import gc

    answers, experiment = os.fdopen(os.dup(1), "wb"), None
    os.dup2(2, 1)
    gc.disable()  # Imports make little garbage, and searching for it takes a fifth of their time.
    with suppress(EOFError, BrokenPipeError):
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            answer: tuple[Any, str | None] = None, None
            try:
                if method == "open":
                    experiment = Experiment(*arguments)
                    gc.freeze()
                    gc.enable()
                else:
                    answer = getattr(experiment, method)(*arguments), None
            except Exception as error:
                answer = None, str(error) or type(error).__name__
            pickle.dump(answer, answers)
            answers.flush()
    os._exit(0)  # Every write is committed, and Python would spend a while on taking MLflow apart.
