"""Secrets on their way into a run, in the user's own files, and out of the files that a run wrote."""

import io
import mmap
import re
import shlex
import struct
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from trustlab import secrets
from trustlab.errors import InputError
from trustlab.plugin import Run
from trustlab.project.layout import CODE, CONFIGURATION
from trustlab.store.files import Folder

SMALL = 4 * 2**20
"""A short secret is looked for, and an archive's member unpacked, only in files up to this size."""

_SECRET_NAME = re.compile(rb"(?i)key|token|secret|pass|pwd|auth|credential|://")
_HINTED_LINE = re.compile(
    r"key|token|secret|pass[wp]|_pass|pwd|auth|credential|bearer|://|hf_|sk[-_]|gh._|pat[-_]|xox|aiza"
)
_NAMED = r"""(?<![\w.-])(?P<name>[\w.-]{3,60})"""
_IN_CODE = re.compile(
    rf"""(?={_NAMED}(?:\\?["']\]?)?\s*(?:: ?str ?=|[:=]|<-|,(?:[^"']*default\s?=)?)"""
    r"""\s*\\?["'](?P<value>[^\s"'\\]+))"""
)
_IN_CONFIGURATION = re.compile(rf"""(?={_NAMED}["']?\s*[:=]\s*["']?(?P<value>\w[^\s"',}}]*))""")
_SHELL = (".sh", ".bash", ".slurm", ".sbatch")


def with_secrets(run: Run, values: Mapping[str, str]) -> Run:
    """The run as its trainer is to get it. Its id stays as it is."""
    if not values:
        return run
    settings = run.settings.replacing(
        env=with_values(run.settings.env, values), agent=with_values(run.settings.agent, values)
    )
    vars(settings)["fingerprint"] = run.settings.fingerprint
    return replace(run, settings=settings, evaluation=with_values(run.evaluation, values))


def with_values(value: Any, values: Mapping[str, str]) -> Any:
    """Any settings, with these values in place of their placeholders."""
    if isinstance(value, BaseModel):
        changes = {key: new for key, old in value if (new := with_values(old, values)) != old}
        if "command" in changes and getattr(value, "kind", None) == "command":
            changes["command"] = _command(dict(value)["command"], values)
        return value.model_copy(update=changes) if changes else value
    if isinstance(value, dict):
        return {key: with_values(each, values) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(with_values(each, values) for each in value)
    return secrets.reveal(value, values) if isinstance(value, str) else value


def _command(command: str | tuple[str, ...], values: Mapping[str, str]) -> tuple[str, ...]:
    """A secret's spaces, quotes and braces mean nothing to the command."""
    escaped = {name: re.sub(r"([{}])\1?", r"\1\1", value) for name, value in values.items()}
    words = shlex.split(command) if isinstance(command, str) else command
    return tuple(secrets.reveal(word, escaped) for word in words)


def require_secrets(settings: BaseModel, values: Mapping[str, str]) -> None:
    for name in secrets.PLACEHOLDER.findall(settings.model_dump_json()):
        if name not in values:
            raise InputError(
                f"<secret:{name}> is needed, and secrets aren't stored: set the variable {name}, "
                "or give it in a .env file beside the spec"
            )


def written_in(name: str, content: bytes) -> list[str]:
    """The secrets that are spelt out in a file of code or configuration."""
    is_code = name.lower().endswith((*CODE, ".ipynb")) and not name.lower().endswith(_SHELL)
    if len(content) > SMALL or not (is_code or name.lower().endswith(CONFIGURATION + _SHELL)):
        return []
    found = []
    for line in (each for each in secrets.decoded(content).splitlines() if _HINTED_LINE.search(each.lower())):
        named = (_IN_CODE if is_code else _IN_CONFIGURATION).finditer(line)
        found += [
            each["value"] for each in named if secrets.is_secret(each["name"], each["value"], loosely=True)
        ]
        for text in re.findall(r"""[^"']+""", line)[1::2] if is_code else [line]:
            found += [text[start:end].rstrip(",}]\\") for start, end, _ in secrets.spans(text)]
    return [each for each in dict.fromkeys(found) if _is_credible(each, is_code)]


def _is_credible(value: str, is_code: bool) -> bool:
    """Not `OPENAI_API_KEY`, `your-key-here` or `keys/mine.json`; nor a mere word in code."""
    if secrets.looks_random(value):
        return True
    if secrets.is_secret_name(value) or re.search(r"(?i)your|xxx|\.\.\.|\.[a-z]{2,4}$|^[$%]", value):
        return False
    return not is_code or bool(re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z]).{6,}", value))


def holds_secret(name: str, content: bytes) -> bool:
    """Whether a file of the user's must be neither stored nor sent."""
    if any(map(secrets.is_secret_file, name.split("/"))):
        return True
    forms = filter(secrets.is_distinctive, secrets.spellings(secrets.known()))
    return any(_bytes(form) in content for form in forms) or bool(written_in(name, content))


def masked(name: str, content: bytes) -> bytes:
    """With asterisks for each known secret, one a byte, so that binary formats still load."""
    if name.endswith(".npy") or not (forms := secrets.spellings(secrets.known())):
        return content
    masker = _mask_events if ".tfevents." in name else _mask_zip if content[:4] == b"PK\3\4" else _mask
    return masker(content, forms)


def mask_files(folder: Folder, names: Iterable[str]) -> None:
    forms = secrets.spellings(secrets.known())
    for name in names if forms else ():
        if name.endswith(".npy") or (folder.local and not _may_hold_secret(folder.local / name, forms)):
            continue
        if (changed := masked(name, content := folder.read(name) or b"")) != content:
            mode = folder.local and (folder.local / name).stat().st_mode
            folder.write(name, changed)  # A new file: the old one may be linked to one of the user's.
            if folder.local and mode:
                (folder.local / name).chmod(mode)


def _bytes(form: str) -> bytes:
    return form.encode(errors="surrogateescape")


def _may_hold_secret(path: Path, forms: list[str]) -> bool:
    """Spares reading a large file into memory."""
    with (
        suppress(OSError, ValueError),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        long = map(_bytes, filter(secrets.is_distinctive, forms))
        return len(content) <= SMALL or content[:4] == b"PK\3\4" or any(content.find(f) >= 0 for f in long)
    return False


def _mask(content: bytes, forms: list[str]) -> bytes:
    """A short secret could be any word of the user's data, so it counts only just after a name for one."""

    def if_named(found: re.Match[bytes]) -> bytes:
        return (
            b"*" * len(found[0])
            if _SECRET_NAME.search(content[max(found.start() - 40, 0) : found.start()])
            else found[0]
        )

    for text in forms:
        form = _bytes(text)
        if secrets.is_distinctive(text):
            content = content.replace(form, b"*" * len(form))
        elif len(content) <= SMALL and form in content:
            content = re.sub(rb"(?<![A-Za-z0-9])%b(?![A-Za-z0-9])" % re.escape(form), if_named, content)
    return content


def _mask_zip(content: bytes, forms: list[str]) -> bytes:
    """As torch.save and Stable-Baselines3 write, whose members have checksums."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            small = (archive.read(each) for each in archive.infolist() if each.file_size <= SMALL)
            if _mask(content, forms) == content and all(_mask(each, forms) == each for each in small):
                return content
            with zipfile.ZipFile(result := io.BytesIO(), "w") as copy:
                for member in archive.infolist():
                    copy.writestr(member, _mask(archive.read(member), forms))
            return result.getvalue()
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError):
        return _mask(content, forms)


def _mask_events(content: bytes, forms: list[str]) -> bytes:
    """TensorBoard reads no further than a record whose checksum is wrong."""
    result, start = bytearray(_mask(content, forms)), 12
    while start <= len(content):
        end = start + struct.unpack_from("<Q", content, start - 12)[0]
        if end + 4 <= len(content) and result[start:end] != content[start:end]:
            from tensorboardX.record_writer import masked_crc32c

            struct.pack_into("<I", result, end, masked_crc32c(bytes(result[start:end])))
        start = end + 16
    return bytes(result)
