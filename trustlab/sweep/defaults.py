"""Going on with a stored sweep under the defaults that it was started with."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from trustlab.errors import InputError, Notice
from trustlab.plugin import trainer_of
from trustlab.plugin.arm import Arm
from trustlab.spec.document import given
from trustlab.spec.overrides import flatten
from trustlab.spec.resolve import restore, with_todays
from trustlab.spec.sweep import Spec
from trustlab.store.runs import Runs
from trustlab.store.sweep import Manifest
from trustlab.sweep.lineage import ancestors
from trustlab.wording import shown

MOST_COMPARED, MOST_NAMED = 100, 12


def keep_defaults(spec: Spec, stored: Manifest, runs: Runs) -> list[str]:
    """Has the spec take the stored sweep's defaults. Gives what that changes, and says so once."""
    today, kept = spec.arms[:MOST_COMPARED], stored.defaults
    spec.take_defaults(
        with_todays(kept) if kept.settings else replace(kept, sources=_code(stored, runs) | kept.sources)
    )
    pairs = zip(spec.arms, today, strict=False)
    differences = list(dict.fromkeys(each for pair in pairs for each in _differences(*pair)))
    differences += spec.former_goals(stored.metric)
    if set(differences) - set(stored.told):
        more = ", and more" * (len(differences) > MOST_NAMED)
        warnings.warn(
            f"{spec.name} keeps the defaults that it was started with: {', '.join(differences[:MOST_NAMED])}"
            f"{more}. For today's, give the sweep a new name.",
            Notice,
            stacklevel=1,
        )
    return list(dict.fromkeys([*stored.told, *differences]))


def _code(stored: Manifest, runs: Runs) -> dict[str, dict[str, str]]:
    """In format 1 an id covered the user's code. It goes on naming that, and records tell of later edits."""
    named = [run for arm in stored.arms for first in arm.runs for run in (first, *ancestors(first))]
    found = []
    for name in set(runs.folder.names()) - {run.id for run in named} if not stored.cwd else ():
        with suppress(InputError, ValueError):  # An earlier spec asked for it, whose plugin may be gone.
            if record := runs.record(name, quiet=True):
                found.append((record.started, restore(record.settings, stored.defaults)))
    settings = [each for _, each in sorted(found, key=lambda pair: pair[0])] + [run.settings for run in named]
    return {each.task_and_agent: each.sources for each in settings if each.sources != each.data}


def _differences(then: Arm, now: Arm) -> Iterator[str]:
    old, new = (
        flatten(given(each.settings.model_dump(mode="json") | {"eval": each.evaluation.model_dump()}, ""))
        for each in (then, now)
    )
    for key in (key for key in old | new if _matters(key, trainer_of(then.settings).needs_task)):
        was, today = (each[key].value if key in each else None for each in (old, new))
        if was != today:
            yield f"{key} is {shown(was)} (now {shown(today)})"


def _matters(key: str, opens_task: bool) -> bool:
    """A script or a function is only told of its task, and is scored by what it reports."""
    if key == "eval.final_stretch":
        return not opens_task
    return key.startswith(("agent.", "env.", "eval.") if opens_task else "agent.")
