"""Which MLflow store a workspace is mirrored to."""

import os
import re
from pathlib import Path

import psutil

from trustlab.errors import InputError
from trustlab.extras import require
from trustlab.store.files import Folder

DATABASE = "mlflow.db"
NETWORK_FILE_SYSTEMS = ("nfs", "nfs4", "cifs", "smb3", "smbfs", "fuse.sshfs")
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true"}
"""Must be in the environment before MLflow is imported."""
SECRET_NAMES = re.compile(r"(MLFLOW_|AWS_|RAY_|PG)\w*(PASSWORD|TOKEN|ACCESS_KEY)")

_EXAMPLE = "such as MLFLOW_TRACKING_URI=http://HOST:5000"


def tracking_uri(workspace: Folder) -> str | None:
    """The store that the user chose, or None for the workspace's own database. May hold a password."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "").strip()
    if workspace.local and uri.startswith("sqlite:///"):
        named = Path(uri.removeprefix("sqlite:///"))
        return None if named.resolve() == (workspace.local / DATABASE).resolve() else uri
    return uri or None


def sqlite_url(path: Path | str) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(path)).render_as_string()


def check(workspace: Folder) -> None:
    """Raises InputError unless there is a store that `workspace` can be mirrored to."""
    uri = tracking_uri(workspace)
    if uri is None and (kind := shared_storage(workspace)):
        raise InputError(
            f"{workspace} is on {kind}, where MLflow's SQLite database can't be kept safely: "
            f"name a tracking server, {_EXAMPLE}"
        )
    if uri and (uri.startswith("file:") or not ("://" in uri or uri == "databricks")):
        raise InputError(
            f"MLFLOW_TRACKING_URI must be the URL of a server or a database, {_EXAMPLE}; "
            "unset it to use the workspace's own database"
        )
    if uri and uri.startswith(("postgresql://", "postgresql+psycopg://")):
        require("postgres", "an MLFLOW_TRACKING_URI in PostgreSQL")


def shared_storage(workspace: Folder) -> str | None:
    """`S3`, `NFS` or the like, if the workspace is somewhere that SQLite can't be used."""
    if not workspace.local:
        return "S3"
    path = workspace.local.resolve()
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    kind = next((mounts[folder] for folder in (path, *path.parents) if folder in mounts), "")
    return kind.upper() if kind in NETWORK_FILE_SYSTEMS else None


def cause(error: Exception) -> str:
    """One line on an error of MLflow's, whose messages may quote the store's address."""
    return " ".join(without_credentials(str(error)).split())[:300] or type(error).__name__


def without_credentials(text: str) -> str:
    """Text fit for a log: without the user, password and query of any URL, or the environment's secrets."""
    for name, secret in os.environ.items():
        if len(secret) >= 8 and SECRET_NAMES.fullmatch(name):
            text = text.replace(secret, "***")
    text = re.sub(r"(?<=://)\S*@", "", text)
    return re.sub(r"(?i)([?&][\w-]*(?:password|token|signature|key)=)[^&\s]+", r"\1***", text)
