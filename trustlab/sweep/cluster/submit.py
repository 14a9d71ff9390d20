"""Running a sweep as a job on a Ray cluster, from any folder."""

import asyncio
import json
import logging
import os
import re
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from secrets import token_hex
from typing import Any
from urllib.parse import urlsplit

from trustlab import secrets
from trustlab.digests import file_digest
from trustlab.errors import InputError, SweepError
from trustlab.places import PACKAGE, bundled
from trustlab.plugin import RunSettings
from trustlab.spec.document import as_yaml
from trustlab.spec.load import find, load
from trustlab.spec.resolve import SHIPPED
from trustlab.spec.sweep import Spec
from trustlab.store.files import Folder
from trustlab.store.mirror.address import without_credentials
from trustlab.store.run import provenance
from trustlab.store.userfiles import sources
from trustlab.store.userfiles.secrets import holds_secret
from trustlab.sweep.cluster import job_secrets
from trustlab.wording import abridged

LARGEST_UPLOAD = 100 * 2**20
"""What Ray's job server accepts."""

MAX_NAMED = 20

PATIENCE = 120.0
"""Seconds without an answer after which a head counts as gone."""

_NO_TOKEN = (
    "the cluster at {} needs its authentication token: put it in RAY_AUTH_TOKEN, or name its file in "
    "RAY_AUTH_TOKEN_PATH. `ray get-auth-token` prints it on the head node"
)


def submit(
    source: str,
    address: str,
    workspace: str | Path,
    assignments: Sequence[str] = (),
    include: Sequence[Path] = (),
    environment: Sequence[str] = (),
    detach: bool = False,
) -> int:
    """Gives the exit status of `trustlab run` on the cluster, or 0 once a detached job is accepted."""
    spec, address = load(source, assignments), _checked(address)
    for name, _, value in (text.partition("=") for text in environment):
        if secrets.is_secret(name, value, loosely=True) or secrets.spans(value):
            raise InputError(
                f"{name} holds a credential, and Ray shows a job's variables to all users: set it in the "
                f"environment that the cluster is started with, or use <secret:{name}> in the spec"
            )
    folder, variables = _workspace(workspace, address), _variables(environment)
    values = spec.secrets | secrets.hidden(spec.document.value)[1]
    variables |= {job_secrets.AWAITED: "1"} if values else {}
    command = ["python", "-m", "trustlab", "run", f"./{find(source).name}", "--workspace", folder.location]
    if not _rewritten(spec, find(source), assignments):
        command += [word for each in assignments for word in ("--set", each)]
    with tempfile.TemporaryDirectory() as upload:
        variables[SHIPPED] = json.dumps(stage(spec, find(source), include, Path(upload), assignments))
        variables[provenance.COMMIT] = json.dumps(provenance.commit(spec.folder))
        client, job = _send(address, spec.name, shlex.join(command), upload, variables)
    print(f"{spec.name} is job {job} at {address}, and keeps its results in {folder}", file=sys.stderr)
    later = f"Follow it with `ray job logs --follow {job} --address {address}`; `ray job stop` stops it."
    try:
        if values:
            job_secrets.send(client, job, values)
        if not detach:
            return _follow(client, job)
    except KeyboardInterrupt:
        print(f"The job goes on. {later}", file=sys.stderr)
        return 130
    except (OSError, RuntimeError) as error:
        raise SweepError(f"lost touch with the cluster ({error}). The job may go on. {later}") from None
    print(job)
    print(later, file=sys.stderr)
    return 0


def stage(
    spec: Spec, file: Path, include: Sequence[Path], upload: Path, assignments: Sequence[str] = ()
) -> dict[str, str]:
    """Fills `upload` with all that the job needs. Gives the place there of each data file, as it is written.

    trustlab itself always goes along, so that the same code gives the same bits there as here.
    """
    strings = set(_strings(spec.document.value))
    contents, places = {file.name: file}, {}
    for written in strings:
        with suppress(OSError, ValueError, RuntimeError):  # Most strings aren't paths at all.
            path = (spec.folder / Path(written).expanduser()).resolve()
            if path.is_file() and file_digest(path) in spec.files:
                places[written] = f"data/{file_digest(path)}/{path.name}"
                contents[places[written]] = path
    settings = [arm.settings for arm in spec.arms]
    further: dict[str, Path] = {}
    if any(each.brings_code for each in settings) or spec.outline.search:
        homes = [*map(str, sources.code_folders(settings, spec.folder))]
        project = sources.take_snapshot(Folder(upload), settings, homes, str(Path.cwd()), str(file.resolve()))
        further = sources.to_send(project, settings)
    for path in include:
        if not path.exists():
            raise InputError(f"--include names {path}, which doesn't exist")
        inside = path.resolve().is_relative_to(spec.folder)
        found = _files(path, str(path.resolve().relative_to(spec.folder)) if inside else path.name)
        (further if path.is_dir() else contents).update(found)
    further = {name: path for name, path in further.items() if name not in contents}
    _refuse_too_much([*contents.values(), *further.values()])
    withheld = [name for name, path in further.items() if holds_secret(name, path.read_bytes())]
    _report_withheld(withheld, settings)
    contents |= {name: path for name, path in further.items() if name not in withheld}
    contents |= _files(PACKAGE, "trustlab")
    for name in ("tuning", "dashboards"):
        contents |= _files(bundled(name), f"trustlab/{name}")
    _refuse_too_much(contents.values())
    for name, path in contents.items():
        (upload / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, upload / name)
    if _rewritten(spec, file, assignments):
        for name in (name for name, path in contents.items() if path.samefile(file)):
            Folder(upload).write(name, as_yaml(secrets.hidden(spec.document.value)[0]))
    own = metadata.distribution("trustlab")  # Its entry points say where that code's plugins are.
    for name in ("METADATA", "entry_points.txt"):
        Folder(upload).write(f"trustlab-{own.version}.dist-info/{name}", own.read_text(name) or "")
    return places


def _refuse_too_much(files: Iterable[Path]) -> None:
    if (size := sum(path.stat().st_size for path in files)) > LARGEST_UPLOAD:
        raise InputError(
            f"the job's files come to {size / 2**20:.0f} MB, and Ray takes {LARGEST_UPLOAD // 2**20}: keep "
            "the data where every node sees it, and use `ray job submit` or run the sweep on the head node"
        )


def _report_withheld(withheld: list[str], settings: list[RunSettings]) -> None:
    """Raises InputError if the spec itself names one of these files, since no run could then work."""
    named = {os.path.normpath(name) for each in settings for name in each.agent.local_files()}
    named |= {
        f"{path.partition(':')[0].replace('.', '/')}.py" for each in settings for path in each.imports()
    }
    if needed := sorted(named.intersection(withheld)):
        raise InputError(
            f"{needed[0]} holds a secret, and all of the cluster's users can read what a job is sent: give "
            f"the secret in the spec instead, or send the file all the same with --include {needed[0]}"
        )
    if withheld:
        names = abridged(withheld, MAX_NAMED)
        print(f"Not sent unless --include names them, for their secrets: {names}", file=sys.stderr)


def _rewritten(spec: Spec, file: Path, assignments: Sequence[str]) -> bool:
    """Whether the job gets the spec as it was loaded, with placeholders, and not its file and `--set`."""
    given = [file.read_bytes(), *(each.encode() for each in assignments)]
    has_own = spec.secrets or secrets.hidden(spec.document.value)[1]
    return bool(has_own) or any(holds_secret("spec.yaml", each) for each in given)  # Even in a comment.


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _strings(child)


def _files(source: Path, name: str) -> dict[str, Path]:
    found = [path for path in source.rglob("*") if path.is_file()] if source.is_dir() else [source]
    named = {Path(name, path.relative_to(source)): path for path in found}
    return {str(place): path for place, path in named.items() if not {"__pycache__", ".git"} & {*place.parts}}


def _checked(address: str) -> str:
    if not re.fullmatch(r"https?://[^\s@/]+(/\S*)?", address):
        raise InputError(
            "--address is the URL of Ray's dashboard, without a password: such as http://HOST:8265"
        )
    return address.rstrip("/")


def _workspace(workspace: str | Path, address: str) -> Folder:
    folder = Folder(workspace)
    here = urlsplit(address).hostname in ("localhost", "127.0.0.1", "::1")
    if folder.local and not here and not Path(workspace).is_absolute():
        raise InputError(
            f'"{workspace}" is relative to this machine, not the cluster: '
            "give --workspace an absolute path that every node sees, or s3://BUCKET/PREFIX"
        )
    return folder


def _variables(environment: Sequence[str]) -> dict[str, str]:
    """The tracking server that is chosen here goes along, unless its address is a secret."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    variables = (
        {"MLFLOW_TRACKING_URI": uri} if uri.startswith("http") and without_credentials(uri) == uri else {}
    )
    for text in environment:
        name, equals, value = text.partition("=")
        if not equals or not name.isidentifier():
            raise InputError("--env takes NAME=VALUE")
        variables[name] = value
    return variables


def _send(address: str, name: str, command: str, upload: str, variables: dict[str, str]) -> tuple[Any, str]:
    for overriding in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # Ray would prefer these to the address.
        os.environ.pop(overriding, None)
    token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    if "RAY_AUTH_TOKEN_PATH" in os.environ and not token.is_file():
        raise InputError(f"RAY_AUTH_TOKEN_PATH names {token}, which is not a file")
    has_token = bool(os.environ.get("RAY_AUTH_TOKEN")) or token.is_file()
    os.environ["RAY_AUTH_MODE"] = "token" if has_token else "disabled"
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        """Ray's own requests have no time limit."""

        def _do_request(self, *arguments: Any, **keywords: Any) -> Any:
            return super()._do_request(*arguments, **keywords, timeout=PATIENCE)

    logging.getLogger("ray").setLevel(logging.WARNING)
    logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.WARNING)
    job = f"{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-')[:40] or 'sweep'}-{token_hex(4)}"
    try:
        client = Client(address)
        runtime = {"working_dir": upload, "env_vars": variables}
        return client, client.submit_job(entrypoint=command, submission_id=job, runtime_env=runtime)
    except AuthenticationError:
        refused = "; the one found here was refused" * has_token
        raise InputError(_NO_TOKEN.format(address) + refused) from None
    except (OSError, RuntimeError) as error:
        raise SweepError(f"no Ray cluster at {address} took the job: {str(error)[:300]}") from None


def _follow(client: Any, job: str) -> int:
    async def show_log() -> None:
        async for text in client.tail_job_logs(job):
            print(text, end="", flush=True)

    async def watch() -> None:
        log = asyncio.create_task(show_log())
        while not (await asyncio.wait([log], timeout=PATIENCE / 4))[0]:
            client.get_job_info(job)  # The log alone can't tell a quiet job from a head that is gone.
        log.result()

    asyncio.run(watch())
    while not (info := client.get_job_info(job)).status.is_terminal():
        time.sleep(0.5)
    if info.status == "SUCCEEDED":
        return 0
    if info.driver_exit_code is None or info.driver_exit_code < 0:
        print(f"The job was {info.status.lower()}: {info.message}", file=sys.stderr)
        return 130 if info.status == "STOPPED" else 1
    return int(info.driver_exit_code) or 1
