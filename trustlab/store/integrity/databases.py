"""The workspace's SQLite files. They only mirror its sweeps, so a damaged one makes way for a new one."""

import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path

from filelock import FileLock

MLFLOW = "mlflow.db"
NAMES = (MLFLOW, "optuna.db")
SHOWS = "trustlab.folder"
"""Tags an MLflow run with the folder that it shows as its artifacts, by its path within the workspace."""
STARTED = "trustlab.started"
"""Tags a seed's run with the start, in milliseconds, of the latest training that gave its results."""
OF_RUN = "trustlab.run"
"""Tags a model that the mirror made with the id of its MLflow run."""
WHERE = "/trustlab/workspace"
"""Where the server of `trustlab ui` says which workspace it shows."""
QUICK_CHECK_BYTES = 32 * 2**20
"""Of a larger file only the length and the list of tables are checked, until an error shows more."""


def damage(path: Path, thorough: bool = False) -> str | None:
    """What is wrong with a database that is there. An empty file is a database that is being made."""
    if not path.is_file() or not (size := path.stat().st_size):
        return None
    try:
        with closing(sqlite3.connect(path, timeout=1)) as database:
            database.execute("SELECT count(*) FROM sqlite_master").fetchall()
            if size % database.execute("PRAGMA page_size").fetchone()[0]:
                return "cut short"
            if thorough or size <= QUICK_CHECK_BYTES:
                return None if database.execute("PRAGMA quick_check(1)").fetchone() == ("ok",) else "damaged"
    except sqlite3.DatabaseError as error:
        return f"damaged ({error})" if is_damage(error) else None
    return None


def is_damage(error: BaseException) -> bool:
    """By SQLite's own words, which MLflow passes on without the error's code."""
    return any(
        words in str(error) for words in ("image is malformed", "not a database", "malformed database")
    )


def set_aside(path: Path, thorough: bool = False) -> str | None:
    """If it is damaged, renames it and says so."""
    if not damage(path, thorough):
        return None
    with FileLock(f"{path}.lock"):
        if not (problem := damage(path, thorough)):  # Another sweep has seen to it.
            return None
        aside = next(other for n in count(1) if not (other := Path(f"{path}.damaged-{n}")).exists())
        for suffix in ("-journal", "-wal", "-shm", ""):
            if Path(f"{path}{suffix}").exists():
                Path(f"{path}{suffix}").rename(f"{aside}{suffix}")
    return f"{path} is {problem}: it is kept as {aside.name}, and each sweep fills a new one when next run"
