"""What a plugin's command shares with the service's own. The names here are public."""

import sys
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console
from rich.text import Text

from trustlab.secrets import scrub

Workspace = Annotated[
    str | None,
    Parameter(help="Where results are kept: a folder or s3://... By default $TRUSTLAB_WORKSPACE, or ./runs."),
]
Name = Annotated[str, Parameter(help="A sweep in the workspace.")]
ArmName = Annotated[str | None, Parameter(help="By default the sweep's first.")]
ArmSeed = Annotated[int | None, Parameter(help="By default the arm's first.")]


def console() -> Console:
    """Standard output."""
    return Console(highlight=False, width=None if sys.stdout.isatty() else 120)


def literal(text: str, style: str = "") -> Text:
    """`text`, in that Rich `style`, in which neither markup nor a terminal's control codes do anything.

    Secrets are masked.
    """
    shown = (c if c.isprintable() or c in "\n\u200d" else repr(c)[1:-1] for c in scrub(text))
    return Text("".join(shown), style)
