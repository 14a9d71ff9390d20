"""`trustlab replay` and `trustlab record`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import trustlab
from trustlab.plugin.commands import ArmName, ArmSeed, Name, Workspace, console


def replay(
    name: Name,
    /,
    *,
    arm: ArmName = None,
    seed: ArmSeed = None,
    condition: Annotated[str | None, Parameter(help="By default r=0.8.")] = None,
    episode: Annotated[int, Parameter(help="Which of the evaluation's episodes.")] = 0,
    workspace: Workspace = None,
) -> None:
    """Print one advisor episode of a stored run, step by step."""
    from trustlab.papers.advisor.replay import print_replay
    from trustlab.papers.advisor.replay import replay as play

    sweep = trustlab.view(name, workspace)
    for played in play(sweep, sweep.arm(arm), seed, condition, (episode,)):
        print_replay(played, console())


def record(
    models: Annotated[list[str], Parameter(help="Hugging Face models, or an endpoint's.", json_list=False)],
    /,
    *,
    out: Annotated[Path, Parameter(help="The CSV file to write, or to go on with.")],
    questions: Annotated[
        str, Parameter(help="How many of trustlab's to ask, or a CSV file of yours.")
    ] = "1000",
    endpoint: Annotated[str | None, Parameter(help="The URL of an OpenAI-compatible server.")] = None,
    samples: Annotated[int, Parameter(help="Answers to draw where it gives no log probabilities.")] = 0,
) -> None:
    """Have language models answer questions, for use as recorded advisors."""
    from trustlab.papers.advisor.recording import record as record_answers

    asked = int(questions) if questions.isdecimal() else Path(questions)
    for tally in record_answers(models, out, asked, endpoint, samples):
        print(f"{tally.model}: {tally.right} of {tally.answered} right, {tally.unanswered} unanswered")
