"""The tables of `repair2-ppo`, and of trust on SAC's replay."""

from collections.abc import Callable
from functools import partial

import numpy as np

from results.claims import mean, ratio
from results.markdown import levels, shown, table
from results.summary import Summary
from trustlab.stats.intervals import FloatArray


def _percent(values: FloatArray, pick: Callable[[FloatArray], float] = np.mean) -> str:
    finite = values[np.isfinite(values)]
    return f"{100 * pick(finite):.3g}%" if len(finite) else ""


def clean() -> str:
    s, rows = Summary("repair2-clean"), []
    for task in dict.fromkeys(arm.split()[0] for arm in s.arms):
        ours, plain = f"{task} preset=repair2-ppo", f"{task} preset=ppo"
        lead, changed = s.lead(ours, plain, "return"), s(ours, "rewards_changed")
        returns = [shown(mean(values)) for values in (s(plain, "return"), s(ours, "return"), lead)]
        shares = _percent(changed), _percent(changed, np.max), _percent(s(ours, "bonuses_kept"), np.min)
        rows.append([task, *returns, f"{(changed == 0).sum()} of {len(changed)}", *shares])
    header = ["Task", "PPO", "`repair2-ppo`", "Difference", "Runs with no change", "Rewards changed"]
    return table([*header, "In the worst run", "Bonuses kept, in the worst run"], rows)


def against(sweep: str, reference: Callable[[str], str], title: str, **columns: str) -> str:
    """Each arm's return beside that of the arm which `reference` names for it, then further columns."""
    s, rows = Summary(sweep), []
    for arm in s.arms:
        returns, other = s(arm, "return"), s(reference(arm), "return")
        compared = [shown(mean(returns - other)), shown(ratio(returns, other))]
        further = [shown(mean(s(arm, column))) for column in columns.values()]
        n = str(mean(returns).estimate.n)
        rows.append([f"`{arm}`", n, shown(mean(returns)), *(each * (arm != reference(arm)) for each in compared), *further])
    return table(["Arm", "n", "Return", f"Less {title}", f"Over {title}", *columns], rows)


def sac() -> str:
    s, rows = Summary("trust-sac"), []
    for arm in sorted(s.arms, key=lambda arm: [each.split()[1] for each in s.arms].index(arm.split()[1])):
        agent, rewards = arm.split()
        others = {"sac": agent != "sac", "shuffled": agent == "sd-sac"}
        leads = [shown(mean(s.lead(arm, f"{other} {rewards}", "return"))) * wanted for other, wanted in others.items()]
        cells = shown(mean(s(arm, "return"))), *leads, shown(mean(s(arm, "corruption_auroc")))
        rows.append([f"`{rewards.partition('=')[2]}`", f"`{agent}`", *cells, _percent(s(arm, "rewards_changed"))])
    return table(["Corruption", "Agent", "Return", "Less `sac`", "Less `shuffled`", "AUROC", "Rewards changed"], rows)
