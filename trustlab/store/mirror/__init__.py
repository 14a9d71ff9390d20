"""MLflow as a mirror of the sweep's folder: written by the driver alone, and rebuildable at any time."""

from trustlab.store.mirror.address import check
from trustlab.store.mirror.background import Mirroring, mirroring
from trustlab.store.mirror.link import delete

__all__ = ["Mirroring", "check", "delete", "mirroring"]
