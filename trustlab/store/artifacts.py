"""The artifacts of a workspace's `mlflow.db`, at addresses such as `trustlab:/NAME/mlflow/RUN/artifacts`.

MLflow loads this as a plugin. An address is relative to the database that is in use, so a copied workspace
never reaches its original. A run shows the folder that it mirrors, read-only, with whatever people have
logged to it: no file is stored twice, and `mlflow gc` can't remove a result.
"""

import os
import shutil
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

import mlflow
from mlflow.entities import FileInfo
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import RESOURCE_DOES_NOT_EXIST
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from trustlab.store import formats
from trustlab.store.integrity.databases import OF_RUN, SHOWS, STARTED, WHERE


class WorkspaceArtifacts(ArtifactRepository):
    def __init__(
        self, artifact_uri: str, tracking_uri: str | None = None, registry_uri: str | None = None
    ) -> None:
        super().__init__(artifact_uri, tracking_uri, registry_uri)
        self._store = tracking_uri or mlflow.get_tracking_uri()
        self._parts = Path(unquote(urlsplit(artifact_uri).path).strip("/")).parts
        if ".." in self._parts or not (self._parts[:1] == (".mlflow",) or self._parts[1:2] == ("mlflow",)):
            raise MlflowException.invalid_parameter_value(f"{artifact_uri} is no place for artifacts")

    def log_artifact(self, local_file: str, artifact_path: str | None = None) -> None:
        self._logged().log_artifact(local_file, artifact_path)

    def log_artifacts(self, local_dir: str, artifact_path: str | None = None) -> None:
        self._logged().log_artifacts(local_dir, artifact_path)

    def delete_artifacts(self, artifact_path: str | None = None) -> None:
        if self._workspace.joinpath(*self._parts).exists():
            self._logged().delete_artifacts(artifact_path)

    def list_artifacts(self, path: str | None = None) -> list[FileInfo]:
        names = {
            each.name for folder in self._places(path or "") if folder.is_dir() for each in folder.iterdir()
        }
        listed = []
        for name in sorted(Path(path or "", name).as_posix() for name in names):
            if found := next(self._places(name), None):
                listed.append(
                    FileInfo(name, found.is_dir(), None if found.is_dir() else found.stat().st_size)
                )
        return listed

    def _download_file(self, remote_file_path: str, local_path: str) -> None:
        if not (found := next(self._places(remote_file_path), None)):
            raise MlflowException(f"No such artifact: '{remote_file_path}'", RESOURCE_DOES_NOT_EXIST)
        if found.is_dir():
            Path(local_path).mkdir(exist_ok=True)
        else:
            shutil.copyfile(found, local_path)

    def _logged(self) -> LocalArtifactRepository:
        return LocalArtifactRepository(self._workspace.joinpath(*self._parts).as_uri())

    def _places(self, path: str) -> Iterator[Path]:
        """Where that artifact is. A link that leads out of the run's folder is none."""
        for root, inside in self._roots:
            place = (root / inside / path).resolve()
            if place.is_relative_to(root) and place.exists():
                yield place

    @cached_property
    def _roots(self) -> list[tuple[Path, Path]]:
        """The folders that are shown, the uppermost first, each with the path within it that is addressed."""
        roots = [(self._workspace.joinpath(*self._parts).resolve(), Path())]
        run, inside = self._parts[2:3], self._parts[3:]
        if run == ("models",) and inside:  # A model shows the run that it was made of.
            tags = mlflow.MlflowClient(self._store).get_logged_model(inside[0]).tags
            run, inside = (tags.get(OF_RUN, ""),), inside[1:]
        if inside[:1] == ("artifacts",) and run[0] and (shown := self._mirrored(run[0])):
            roots.insert(0, (shown.resolve(), Path(*inside[1:])))
        return roots

    def _mirrored(self, run_id: str) -> Path | None:
        run = mlflow.MlflowClient(self._store).get_run(run_id)
        parts = Path(run.data.tags.get(SHOWS, "")).parts
        if parts in (self._parts[:1], self._parts[:3]):
            return self._workspace.joinpath(*parts)
        if len(parts) != 3 or parts[:2] != (self._parts[0], "runs") or not parts[2].isalnum():
            return None
        # After an edit of the user's code, another training may have taken this one's place.
        sweep = self._workspace / parts[0]
        for pattern in ("runs/ID", "outdated/ID*", "outdated/ID/*"):
            for record in sweep.glob(f"{pattern.replace('ID', parts[2])}/record.json"):
                try:
                    started = formats.decode(record.read_bytes(), str(record))["started"]
                except ValueError:
                    continue
                if int(started * 1000) == int(run.data.tags.get(STARTED, run.info.start_time)):
                    return record.parent
        return None

    @cached_property
    def _workspace(self) -> Path:
        if self._store.startswith("sqlite:"):
            from sqlalchemy import make_url

            return Path(make_url(self._store).database or "").absolute().parent
        if self._store.startswith("http"):
            import requests

            token = {"Authorization": f"Bearer {os.environ.get('MLFLOW_TRACKING_TOKEN', '')}"}
            answer = requests.get(self._store.rstrip("/") + WHERE, headers=token, timeout=30)
            if answer.ok and (place := Path(os.fsdecode(answer.content))).is_dir():
                return place
        raise MlflowException(
            f"{self.artifact_uri} is in a trustlab workspace: on the machine that has it, set the tracking "
            "URI to sqlite:///WORKSPACE/mlflow.db or to the address of `trustlab ui`"
        )
