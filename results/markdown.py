"""Estimates and claims as Markdown tables."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import inf, isfinite

from results.claims import FAILS, HOLDS, VERDICTS, Claim, Range, Statistic, mean
from results.summary import Summary


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def shown(statistic: Statistic) -> str:
    value, low, high, n = statistic.estimate
    if not n:
        return ""
    size = max(abs(end) for end in (value, low, high) if isfinite(end))
    decimals = 0 if size >= 20 else 2 if size >= 1.5 else 4 if 0 < size < 0.005 else 3
    value, low, high = (f"{end:z.{decimals}f}".replace("-", "−") for end in (value, low, high))
    return value if low == high else f"{value} [{low}, {high}]".replace("[nan, nan]", "[unbounded]")


def _range(true_if: Range) -> str:
    low, high, _ = true_if
    text = f"> {low:.4g}" if high == inf else f"< {high:.4g}" if low == -inf else f"{low:.4g} to {high:.4g}"
    return text.replace("-", "−")


def verdict(claim: Claim) -> str:
    return f"**{claim.verdict}**" if claim.verdict in (HOLDS, FAILS) else claim.verdict


def _enough(claim: Claim, few: int) -> bool:
    """Subsets of under twice as many seeds overlap too much to say what other seeds would show."""
    return claim.statistic.estimate.n >= 2 * few


def claims_table(command: str, claims: Sequence[Claim], few: int) -> str:
    """`few` is the paper's number of seeds."""
    rows, resampled = [], all(_enough(claim, few) for claim in claims)
    for claim in claims:
        statistic, paper = claim.statistic, claim.true_if.paper.replace("-", "−")
        row = [claim.text, paper, shown(statistic), str(statistic.estimate.n), _range(claim.true_if)]
        shares = ["{:.0%} / {:.0%}".format(*claim.shown_by(few))] if resampled else []
        rows.append([*row, verdict(claim), *shares])
    header = ["Claim", "Paper", "Ours", "n", "True if", "Verdict"] + [f"{few} seeds"] * resampled
    return f"`{command}`\n\n{table(header, rows)}"


def tally(claims: Sequence[Claim], few: int) -> str:
    counts, rows = Counter(claim.verdict for claim in claims), []
    for name in filter(counts.get, VERDICTS):
        shares = [claim.shown_by(few) for claim in claims if claim.verdict == name and _enough(claim, few)]
        means = [f"{sum(each) / len(each):.0%}" for each in zip(*shares, strict=True)] or ["", ""]
        rows.append([name, str(counts[name]), *means])
    return table(["Verdict", "Claims", f"{few} seeds make it look true", f"{few} seeds establish it"], rows)


def levels(sweep: str, columns: Mapping[str, str]) -> str:
    """Each arm's means, under the titles in `columns`."""
    summary, rows = Summary(sweep), []
    for arm in summary.arms:
        means = [mean(summary(arm, column)) for column in columns.values()]
        rows.append([f"`{arm}`", str(means[0].estimate.n), *map(shown, means)])
    return table(["Arm", "n", *columns], rows)
