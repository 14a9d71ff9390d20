"""Ancone and Chen, "Learning Structured Trust Policies from Uncertainty, Advisor Signals, and Agreement"."""

from trustlab.papers.advisor import agents, commands, settings
from trustlab.papers.advisor.task import AdvisorTask
from trustlab.plugin import Contrast, Figure, Plugin

_FIGURES = "accuracies", "episodes", "features", "ablation", "attacks", "probe"

plugin = Plugin(
    trainers=[agents.ReferenceTrainer()],
    tasks=[AdvisorTask()],
    presets=agents.PRESETS | settings.PRESETS,
    former_presets=agents.FORMER_PRESETS,
    extensions=[agents.ShapedPPOSettings],
    figures={
        "table2": Figure(f"{__name__}.table2:blocks", printed=f"{__name__}.table2:printed"),
        "training": Figure(f"{__name__}.figures:training", replaces_curves=True),
        **{name: Figure(f"{__name__}.figures:{name}") for name in _FIGURES},
    },
    contrasts={"slope": Contrast("composite", "r=0.8", "r=0.2")},
    commands=[commands.replay, commands.record],
)
