"""What a monitor, a trust estimator and a regulator of your own subclass, are given and give back."""

from trustlab.papers.mtr.trust.parts import (
    Actors,
    Context,
    Descriptors,
    Estimator,
    Experience,
    Monitor,
    Regulation,
    Regulator,
    Stateful,
)

__all__ = [
    "Actors",
    "Context",
    "Descriptors",
    "Estimator",
    "Experience",
    "Monitor",
    "Regulation",
    "Regulator",
    "Stateful",
]
