"""What `figures: [wind]` adds to a report."""

from trustlab.plugin.figures import MEANS, Chart, Lines, NothingToDraw, Series, stack


def wind(sweep):
    arms = [arm for arm in sweep.arms if arm.setting("env.wind") is not None and sweep.finished(arm)]
    if not arms:
        raise NothingToDraw("a finished run in the corridor")
    arms.sort(key=lambda arm: arm.setting("env.wind"))
    line = Series(
        "", [arm.setting("env.wind") for arm in arms], stack([sweep.estimate(arm) for arm in arms]), "dots"
    )
    yield Chart("wind", "Return against wind", MEANS, [Lines("", "wind", sweep.metric, [line])])
