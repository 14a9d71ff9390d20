"""The names that a spec's `figures` accepts. docs/reports.md says what each needs of its sweep."""

from typing import Literal

Figure = Literal[
    # Ancone and Chen, "Learning Structured Trust Policies from Uncertainty, Advisor Signals, and Agreement"
    "table2",
    "training",
    "accuracies",
    "episodes",
    "features",
    "ablation",
    "attacks",
    "probe",
    # Zhang, Yao, Li and Yang, "Learning to Trust Experience"
    "belief",
    "trust",
    "labels",
    "returns",
    "interval",
    "descriptors",
]
