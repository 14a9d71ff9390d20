"""`agent.script.sources: ranked`, by which sweeps that were stored in format 1 go on being scored."""

import posixpath
from collections.abc import Iterator

from trustlab.plugin.score import short_name
from trustlab.trainers.metrics.history import Report
from trustlab.trainers.metrics.sources import RANKED

_POOLS = {source.kind: source for source in RANKED} | {"mlflow": RANKED[-1]}


class SourcePooler:
    """Makes one source of all those of a kind."""

    def __init__(self) -> None:
        self._folders: dict[str, str] = {}
        """Where each of TensorBoard's tags was first found. In another folder it takes that one's name."""

    def pooled(self, report: Report) -> Iterator[Report]:
        values, step, source, how, _ = report
        values = {short_name(name): value for name, value in values.items()}
        if source.kind == "tensorboard":
            folder, [(tag, value)] = source.place.partition("/#")[0], values.items()
            if self._folders.setdefault(tag, folder) != folder:
                values = {f"{posixpath.basename(folder)}/{tag}": value}
        if how != "rules":
            yield Report(
                values, None if how else step, _POOLS[source.kind], "rewind" if how == "rewind" else ""
            )
