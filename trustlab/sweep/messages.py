"""What the driver and a worker tell each other about a pack."""

import os
from dataclasses import dataclass, field
from secrets import token_hex

from trustlab.plugin import Engine
from trustlab.project.snapshot import Project
from trustlab.spec.allowances import Limits
from trustlab.store.sweep import Sweep
from trustlab.sweep.packing import Job

CHECKPOINT_SECONDS = 20


@dataclass(frozen=True)
class PackRequest:
    """All that a worker is told."""

    jobs: list[Job]
    folder: str
    engine: Engine
    users_folders: list[str]
    project: Project | None
    commit: dict[str, str]
    checkpoint_seconds: float
    limits: Limits
    threads: int
    echo: bool
    """Whether what runs print is shown, besides being kept."""
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """What the placeholders in its runs' settings stand for."""
    token: str = field(default_factory=token_hex)
    """The same when Tune starts the pack again."""

    @classmethod
    def of(cls, sweep: Sweep, jobs: list[Job], echo: bool = False) -> "PackRequest":
        manifest = sweep.manifest
        seconds = float(os.environ.get("TRUSTLAB_CHECKPOINT_SECONDS", CHECKPOINT_SECONDS))
        where, threads = sweep.folder.location, manifest.resources.threads
        return cls(
            jobs,
            where,
            manifest.engine,
            manifest.folders,
            sweep.project if any(job.run.settings.brings_code for job in jobs) else None,
            manifest.commit,
            seconds,
            manifest.limits,
            threads,
            echo,
            sweep.secrets,
        )


@dataclass
class PackStatus:
    """What has happened in a pack since it last reported, by run id."""

    reached: dict[str, int] = field(default_factory=dict)
    stored: set[str] = field(default_factory=set)
    ended: dict[str, str | None] = field(default_factory=dict)
    """None for a run that finished or diverged, and the error for one that failed."""
    warnings: list[str] = field(default_factory=list)
    alive: bool = False
    """Its training has shown a sign of life."""
    safe: bool = False
    """Everything so far is stored, so stopping the pack now loses nothing."""
    finished: bool = False
    fatal: str | None = None
