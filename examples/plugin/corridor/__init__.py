"""All that this package hands to trustlab."""

from corridor.evolution import Evolution
from corridor.task import Balance
from trustlab.plugin import Figure, Plugin

plugin = Plugin(
    trainers=[Evolution()],
    tasks=[Balance()],
    presets={"evolution": {"kind": "evolution"}},
    figures={"wind": Figure("corridor.figure:wind")},
)
