"""Which MLflow store a workspace is mirrored to."""

import os
import re
import sqlite3
from pathlib import Path

import psutil

from trustlab.errors import InputError
from trustlab.extras import require
from trustlab.secrets import scrub
from trustlab.store.files import Folder
from trustlab.store.integrity.databases import MLFLOW

LEAST_SQLITE = (3, 31)
"""MLflow's tables have generated columns."""
NETWORK_FILE_SYSTEMS = re.compile(
    r"nfs\d?|cifs|smb\w*|afpfs|webdav|davfs|sshfs|afs|ncpfs|coda"  # File servers
    r"|lustre|gpfs|mmfs|beegfs|fhgfs|ceph(fs|-fuse)?|glusterfs|panfs|wekafs\w*|pvfs2|orangefs"  # Clusters'
    r"|dvs|daos|dfuse|cvfs|quobyte|mfs|moosefs|lizardfs|juicefs|seaweedfs|alluxio-fuse"
    r"|s3fs|mountpoint-s3|goofys|geesefs|gcsfuse|blobfuse2?|rclone"  # Object stores
)
"""Their names in the table of mounts, less any `fuse.`. SQLite's locks can't be relied on there."""
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true"}
"""Must be in the environment before MLflow is imported."""

_EXAMPLE = "such as MLFLOW_TRACKING_URI=http://HOST:5000"


def tracking_uri(workspace: Folder) -> str | None:
    """The store that the user chose, or None for the workspace's own database. May hold a password."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "").strip()
    if workspace.local and uri.startswith("sqlite:///"):
        named = Path(uri.removeprefix("sqlite:///"))
        return None if named.resolve() == (workspace.local / MLFLOW).resolve() else uri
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
    if (uri is None or uri.startswith("sqlite:")) and sqlite3.sqlite_version_info < LEAST_SQLITE:
        raise InputError(
            f"MLflow needs SQLite {'.'.join(map(str, LEAST_SQLITE))} or later, and this Python has "
            f"{sqlite3.sqlite_version}: use a Python from uv or conda, or name a tracking server, {_EXAMPLE}"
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
    mounts = {Path(mount.mountpoint): mount for mount in psutil.disk_partitions(all=True)}
    mount = next((mounts[folder] for folder in (path, *path.parents) if folder in mounts), None)
    if mount is None:
        return None
    # Some FUSE drivers give their name as the device, and no type of their own.
    kind = (
        re.split(r"[#:]", mount.device)[0] if mount.fstype == "fuse" else mount.fstype.removeprefix("fuse.")
    )
    return kind.upper() if NETWORK_FILE_SYSTEMS.fullmatch(kind.lower()) else None


def cause(error: Exception) -> str:
    """One line on an error of MLflow's, whose messages may quote the store's address."""
    return " ".join(without_credentials(str(error)).split())[:300] or type(error).__name__


def without_credentials(text: str) -> str:
    """Text fit for a log or a link: without secrets, and without the user of any URL."""
    text = re.sub(r"(?<=://)\S*@", "", scrub(text))
    return re.sub(r"(?i)([?&][\w-]*(?:password|token|signature|key)=)[^&\s]+", r"\1***", text)
