"""What a plugin's command shares with the service's own."""

import sys
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console
from rich.text import Text

from trustlab.secrets import scrub

__all__ = ["ArmName", "ArmSeed", "Name", "Workspace", "console", "literal"]

Workspace = Annotated[
    str | None,
    Parameter(help="Where results are kept: a folder or s3://... By default $TRUSTLAB_WORKSPACE, or ./runs."),
]
"""The type of a command's `--workspace`."""
Name = Annotated[str, Parameter(help="A sweep in the workspace.")]
"""The type of the argument that names a sweep."""
ArmName = Annotated[str | None, Parameter(help="By default the sweep's first.")]
"""The type of `--arm`."""
ArmSeed = Annotated[int | None, Parameter(help="By default the arm's first.")]
"""The type of `--seed`."""


def console() -> Console:
    """Gives a Rich console on standard output, as wide as trustlab's own commands use.

    Example:
        >>> console().print("Done.")
        Done.
    """
    return Console(highlight=False, width=None if sys.stdout.isatty() else 120)


def literal(text: str, style: str = "") -> Text:
    """Makes text safe to print: secrets are masked, and neither markup nor control codes do anything.

    Args:
        text: Any text, such as a user's name for an arm.
        style: A Rich style, such as `bold`.

    Returns:
        What a Rich console can print.

    Example:
        >>> literal("[red]lr=0.1", "bold").plain
        '[red]lr=0.1'
    """
    shown = (c if c.isprintable() or c in "\n\u200d" else repr(c)[1:-1] for c in scrub(text))
    return Text("".join(shown), style)
