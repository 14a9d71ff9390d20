"""A failed run's error as its user should read it, and which errors are alike."""

import re
import traceback

from trustlab.errors import InputError
from trustlab.places import PACKAGE
from trustlab.secrets import scrub
from trustlab.store.run.logs import Log
from trustlab.sweep.worker.monitor import OverLimit

LAST_LINES = 20
QUOTE = "| "


def describe(error: BaseException, printed: Log) -> str:
    """The last lines that the run printed, then where it was, and the cause on the last line."""
    return scrub(_described(error, printed))


def _described(error: BaseException, printed: Log) -> str:
    quoted = "".join(f"{QUOTE}{line[:500]}\n" for line in printed.last_lines(LAST_LINES))
    if isinstance(error, OverLimit):
        frames = traceback.extract_tb(error.__traceback__)
        outside = [frame for frame in frames if not frame.filename.startswith(str(PACKAGE))]
        waited = bool(outside) and outside[0].filename.endswith("/threading.py")
        return f"{quoted}{''.join(traceback.format_list([] if waited else outside[-5:]))}{error}\n"
    if isinstance(error, InputError) and not error.__cause__:
        return f"{quoted}{error}\n"
    return quoted + "".join(traceback.format_exception(error))


def site(error: str) -> str:
    """What errors that are alike share: where they were raised, and their type. Messages may name a seed."""
    lines = [line for line in error.strip().splitlines() if not line.startswith(QUOTE)]
    frames = [index for index, line in enumerate(lines) if line.startswith('  File "')]
    if not frames:
        return re.sub(r"\d+", "", "\n".join(lines))
    raised = next((line for line in lines[frames[-1] :] if not line.startswith(" ")), "")
    return lines[frames[-1]] + raised.partition(":")[0]
