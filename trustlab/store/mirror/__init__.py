"""MLflow as a mirror of the sweep's folder: written by the driver alone and never read for a result."""

from trustlab.store.mirror.address import check
from trustlab.store.mirror.background import Mirroring, mirroring
from trustlab.store.mirror.connection import clean, delete, earlier

__all__ = ["Mirroring", "check", "clean", "delete", "earlier", "mirroring"]
