"""Zhang, Yao, Li and Yang, "Learning to Trust Experience": the Monitor–Trust–Regulator framework."""

from trustlab.papers.mtr import experiments
from trustlab.papers.mtr.experiments import settings
from trustlab.papers.mtr.trust.agents import EXTENSIONS
from trustlab.papers.mtr.trust.settings import FORMER_PRESETS, PRESETS
from trustlab.plugin import Figure, Plugin

plugin = Plugin(
    trainers=[experiments.BeliefTrainer(), experiments.ClassifierTrainer()],
    tasks=[experiments.BeliefTask(), experiments.LabelsTask()],
    presets=PRESETS | settings.PRESETS,
    former_presets=FORMER_PRESETS,
    extensions=EXTENSIONS,
    figures={
        "belief": Figure(f"{__name__}.figures:belief", replaces_curves=True),
        "trust": Figure(f"{__name__}.figures:trust"),
        "labels": Figure(f"{__name__}.figures:labels", replaces_curves=True),
        "returns": Figure(f"{__name__}.tables:returns"),
        "audit": Figure(f"{__name__}.tables:audit"),
        "interval": Figure(f"{__name__}.figures:interval"),
        "descriptors": Figure(f"{__name__}.figures:descriptors"),
    },
)
