"""Settings and metrics under names that MLflow accepts. Different names stay different."""

import json
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from trustlab.digests import digest
from trustlab.plugin.run import Arm
from trustlab.secrets import scrub
from trustlab.store.mirror.schema import CURVES

LONGEST_VALUE = 6000
"""MLflow's limit for a parameter."""


def key(name: str) -> str:
    """`r=0.8` becomes `r:0.8`. Other signs become `_`, and then a digest of the name is added."""
    plain = re.sub(r"^\.|[^\w.=-]", "_", name)[:70]
    return plain.replace("=", ":") + ("" if name and plain == name else f":_{digest(name)[:6]}")


def curve_key(name: str) -> str:
    return f"{CURVES}/{key(name)}"


def metric_key(metric: str, condition: str | None = None) -> str:
    """Such as `r:0.8/inverted/composite`. MLflow's charts are in sections by what precedes the last `/`."""
    if condition is None:
        return key(metric)
    parts = [key(part) for part in condition.split(",")]
    if parts == [CURVES] or len(condition) > 70 or len(parts) > 5:
        parts = [key(f"{condition},")]
    return "/".join([*parts, key(metric)])


def value(setting: Any) -> str:
    """Cut to fit. The run's `record.json` has the whole."""
    text = setting if isinstance(setting, str) else json.dumps(setting, ensure_ascii=False)
    text = scrub(text) if "://" in text else text
    text = text.replace("\0", "\\0").encode(errors="backslashreplace").decode()
    if len(text) <= LONGEST_VALUE:
        return text
    return f"{text[: LONGEST_VALUE - 60]}… (whole in record.json; {digest(text)})"


def parameters(arm: Arm) -> dict[str, str]:
    return {key(name): value(setting) for name, setting in dotted_settings(arm).items()}


def dotted_settings(arm: Arm) -> dict[str, Any]:
    """Every setting by its dotted key. Data files go by name, which is the same on every host."""
    sections = arm.settings.model_dump(mode="json", exclude={"sources", "parent"})
    sections["eval"] = arm.evaluation.model_dump(mode="json")
    settings = dict(_leaves(sections))
    for section in ("env", "agent"):
        files = getattr(arm.settings, section).files()
        settings |= {f"{section}.{name}": PurePath(path).name for name, path in files.items()}
    settings |= {"arm": arm.name} | ({"task": arm.task} if arm.task else {})
    settings |= {"parent": arm.settings.parent.fingerprint} if arm.settings.parent else {}
    return settings


def _leaves(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, setting in settings.items():
        if isinstance(setting, dict) and setting:
            yield from _leaves(setting, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", setting
