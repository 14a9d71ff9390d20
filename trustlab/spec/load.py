"""Finding and reading a spec: a file, a bundled sweep's name or a mapping, with `--set` on top."""

import copy
import json
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from trustlab import secrets
from trustlab.errors import InputError, Notice
from trustlab.places import bundled
from trustlab.spec import wandb
from trustlab.spec.checks import check
from trustlab.spec.document import MAX_BYTES, Document, as_document, flatten, overlay, parse
from trustlab.spec.resolve import SECTIONS
from trustlab.spec.sweep import Spec
from trustlab.wording import suggestion

Source = str | Path | Mapping[str, Any]


def bundled_sweeps() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled("tuning").glob("*.yaml"))}


def find(source: str | Path) -> Path:
    path, sweeps = Path(source).expanduser(), bundled_sweeps()
    if path.exists() and not path.is_dir():
        return path
    if str(source) in sweeps:
        return sweeps[str(source)]
    nearby = [str(file) for file in path.parent.glob("*.y*ml")]
    raise InputError(
        f'"{source}" is no file and no bundled sweep{suggestion(str(source), [*sweeps, *nearby])}'
    )


def load(
    source: Source,
    assignments: Sequence[str] = (),
    folder: Path | None = None,
    stored: dict[str, str] | None = None,
) -> Spec:
    """Each assignment is `KEY=VALUE`, the value in YAML. Every arm is checked before this returns.

    A stored sweep's spec comes with the `folder` that it was in, and with `Spec.stored`.
    """
    path = None
    if isinstance(source, Mapping):
        document, folder = as_document(_as_json(source), "the spec"), folder or Path.cwd()
    else:
        path = find(source)
        document, folder = read(path), path.resolve().parent
    secrets.hidden(document.value)  # From here on they are scrubbed, even those that `--set` replaces.
    if wandb.is_sweep_file(document.value):
        document = wandb.as_spec(document)
    for written in assignments:
        document = _assign(document, *assignment(written))
    value, values = secrets.hidden(document.value)
    if isinstance(search := value.get("search"), dict) and isinstance(search.get("storage"), str):
        # It is the driver's own, and is never stored.
        search["storage"] = secrets.reveal(search["storage"], secrets.look_up(search, [folder]) | values)
    spec = Spec(Document(value, document.places), folder)
    spec.file, spec.stored = path and path.resolve(), stored
    spec.secrets = secrets.look_up(value, [folder, Path.cwd()]) | values
    check(spec)
    for name in (
        name for name, each in values.items() if "TOKEN" in name and len(each) < secrets.DISTINCTIVE
    ):
        message = f"{name} is taken for a secret, so it isn't shown and changing it retrains nothing."
        warnings.warn(f"{message} If it is a setting, give it another name.", Notice, stacklevel=1)
    return spec


def secrets_in(path: Path) -> dict[str, str]:
    """Those that the spec in that file holds, by the names of their placeholders."""
    with suppress(InputError):
        document = read(path)
        return secrets.hidden(
            (wandb.convert(document)[0] if wandb.is_sweep_file(document.value) else document).value
        )[1]
    return {}


def _as_json(mapping: Mapping[str, Any]) -> Any:
    """Paths, ranges and NumPy values become what they would be in a file."""

    def plain(value: Any) -> Any:
        if isinstance(value, Path):
            return str(value)
        if isinstance(value, range | Mapping):
            return list(value) if isinstance(value, range) else dict(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise InputError(f'the spec: {value!r} can\'t be a setting; name code as "module:name"')

    return json.loads(json.dumps(mapping, default=plain))


def read(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            document = parse(text := file.read(MAX_BYTES + 1), path.name)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not isinstance(document.value, dict):
        raise document.refuse((), "a spec is lines of `key: value`, such as `env: {id: CartPole-v1}`")
    if wandb.is_sweep_file(document.value):
        document = parse(text, path.name, yaml_1_1=True)
    return Document({"name": path.stem} | document.value, document.places)


def assignment(written: str) -> tuple[str, Document]:
    """The key and the value of one `--set`."""
    key, equals, text = (part.strip() for part in written.partition("="))
    place = f"--set {key}"
    if not key or not equals or not text:
        raise InputError(f"{place}: write KEY=VALUE, such as train.steps=1e5")
    verbatim = key in ("name", "description") or (secrets.is_secret_name(key) and text[0] in "!&*@%`#|>")
    value = text if verbatim else parse(text, place).value
    secrets.hidden({key: value})
    return key, as_document(value, place)


def _assign(document: Document, key: str, value: Document) -> Document:
    place = value.place(())
    section, _, rest = key.partition(".")
    if section not in SECTIONS:
        return _replace(document, key, value)
    arms = document.value.get("arms")
    if isinstance(arms, dict) and arms and all(_sets(arm, key) for arm in arms.values()):
        raise InputError(f"{place}: every arm sets this itself; change one with --set arms.NAME.{key}=...")
    if isinstance(document.value.get("grid"), dict):  # One value for a key takes it out of the grid.
        grid = {name: axis.value for name, axis in flatten(document["grid"]).items() if name != key}
        document = Document(document.value | {"grid": grid}, document.places)
    if section == "env" and rest and isinstance(document.value.get("env"), list):
        tasks = [
            overlay(as_document({"env": task}, place), value.under(key)) for task in document.value["env"]
        ]
        return _replace(document, "env", as_document([task.value["env"] for task in tasks], place))
    return overlay(document, value.under(key))


def _sets(arm: Any, key: str) -> bool:
    return isinstance(arm, dict) and not {key, f"grid.{key}"}.isdisjoint(flatten(as_document(arm, "")))


def _replace(document: Document, key: str, value: Document) -> Document:
    """Sets a key outside the settings' sections, where a mapping's own keys may contain dots."""
    top = copy.deepcopy(document.value)
    inside, path = top, list[str]()
    while key not in inside and "." in key:
        written = [name for name in inside if key.startswith(f"{name}.")]
        if not written and path and key.partition(".")[0] in SECTIONS:
            break
        name = max(written, key=len) if written else key.partition(".")[0]
        if not isinstance(inside.get(name), dict):
            inside[name] = {}
        inside, key = inside[name], key[len(name) + 1 :]
        path.append(name)
    inside[key] = value.value
    changed = (*path, key)
    places = {at: place for at, place in document.places.items() if at[: len(changed)] != changed}
    return Document(top, places | {changed: value.place(())})
