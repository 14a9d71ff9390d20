"""The command line: the service's commands, then the plugins'."""

import gc
import io
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from cyclopts import App, CycloptsError, Parameter

from trustlab.cli import commands, compare
from trustlab.errors import InputError, Notice, SweepError
from trustlab.places import cache_path
from trustlab.plugin.commands import literal
from trustlab.secrets import scrub

OWN: dict[str, Callable[..., Any]] = {
    "init": commands.init,
    "run": commands.run,
    "stop": commands.stop,
    "list": commands.list_sweeps,
    "status": commands.status,
    "logs": commands.logs,
    "import": commands.import_runs,
    "report": commands.report,
    "compare": compare.compare,
    "ui": commands.ui,
    "submit": commands.submit,
    "evaluate": commands.evaluate,
    "export": commands.export,
    "video": commands.video,
    "clean": commands.clean,
    "delete": commands.delete,
}


def application(wanted: str = "") -> App:
    """Plugins are slow to load, so for a `wanted` command of our own there is no other."""
    app = App(
        name="trustlab",
        help="Seed and hyperparameter sweeps for reinforcement learning.",
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
    )
    if wanted in OWN:
        app.command(OWN[wanted], name=wanted)
        return app
    from trustlab.plugin import installed

    app.register_install_completion_command()
    for name in installed().commands.keys() & OWN.keys():
        raise InputError(f'a plugin has the command "{name}", which is trustlab\'s own: rename it there')
    for place, (name, command) in enumerate((OWN | installed().commands).items()):
        app.command(command, name=name, sort_key=place)
    return app


def _show_warning(said: set[str], usual: Callable[..., None], message: Warning, *where: Any) -> None:
    if not isinstance(message, Notice):
        usual(scrub(str(message)), *where)
    elif str(message) not in said:
        said.add(str(message))
        print(literal(str(message)).plain, file=sys.stderr)


def main() -> None:
    """Exit status: 0 when every run finished, 1 when one failed, 2 for bad input, 130 when interrupted."""
    gc.set_threshold(100_000)  # A command is mostly imports, which make little garbage.
    # Importing matplotlib would otherwise make a folder among the user's settings.
    os.environ.setdefault("MPLCONFIGDIR", str(cache_path() / "matplotlib"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a locale without − or an arm's own letters.
    sys.excepthook = lambda *error: sys.stderr.write(scrub("".join(traceback.format_exception(*error))))
    warnings.showwarning = partial(_show_warning, set(), warnings.showwarning)
    try:
        app = application(*sys.argv[1:2])
        command, arguments, _ = app.parse_args(sys.argv[1:], print_error=True, exit_on_error=False)
        sys.exit(command(*arguments.args, **arguments.kwargs))
    except CycloptsError:
        sys.exit(2)
    except (InputError, SweepError, OSError) as error:
        print(f"error: {scrub(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except UnicodeEncodeError as error:
        print(f"error: {error.object[:200]!r} doesn't fit this locale: set PYTHONUTF8=1", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("Stopped. What was done is stored: run the same command again to go on.", file=sys.stderr)
        sys.exit(130)
