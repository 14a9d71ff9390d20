"""Table 2 of Ancone and Chen, "Learning Structured Trust Policies", beside what a sweep measured."""

from trustlab.plugin.figures import ABSENT, Digits, Table, View

COLUMNS = {
    "Per-step": ("step_accuracy", None),
    "Disagree.": ("disagreement_accuracy", None),
    "Composite": ("composite", None),
    "r=0.05": ("composite", "r=0.05"),
    "r=0.95": ("composite", "r=0.95"),
    "Slope": ("slope", None),
}
PUBLISHED = {
    "always-own": (0.780, 0.611, 0.500, 0.500, 0.500, 0.000),
    "always-advisor": (0.500, 0.311, 0.500, 0.500, 0.500, 0.000),
    "heuristic": (0.792, 0.655, 0.549, 0.501, 0.598, 0.057),
    "adaptive": (0.773, 0.665, 0.637, 0.583, 0.685, 0.069),
}
TITLE = "Table 2 of Ancone and Chen"
CAPTION = (
    "Means over n seeds ± their 95% intervals; the paper's are over 3 seeds. The first three columns "
    "average over the advisor's reliabilities r, the next two are the composite at one r, and the slope is "
    "the composite at r=0.8 less that at r=0.2. The task's constants were fitted to the paper's baselines "
    "and composites, so a match there is no evidence for it."
)


def blocks(sweep: View) -> list[Table]:
    """Ancone and Chen's Table 2. The paper's rows go with the arms `heuristic`, `adaptive`, `always-own` and
    `always-advisor`."""
    return [table(sweep, stacked=False)]


def printed(sweep: View) -> Table:
    return table(sweep, stacked=True)


def table(sweep: View, stacked: bool) -> Table:
    """`stacked` puts the intervals on a line of their own, to fit a terminal."""
    digits = Digits(decimals=3)
    rows: list[list[str]] = []
    quoted = set()
    for arm in sweep.all_arms:
        found = [sweep.estimate(arm, *column) for column in COLUMNS.values()]
        n = str(max(estimate.n for estimate in found))
        if not stacked:
            rows.append([arm.name, n, *map(digits.with_margin, found)])
        else:
            rows.append([arm.name, n, *(digits.number(estimate.value) for estimate in found)])
            if any(margins := [digits.margin(estimate) for estimate in found]):
                rows.append(["", "", *(margin or ABSENT for margin in margins)])
        if published := PUBLISHED.get(arm.labels.get("arm", arm.name)):
            quoted.add(len(rows))
            rows.append(["  paper", "3", *map(digits.number, published)])
    caption = CAPTION + sweep.left_out(sweep.all_arms)
    return Table("table2", TITLE, caption, ["Policy", "n", *COLUMNS], rows, "l" + "r" * 7, frozenset(quoted))
