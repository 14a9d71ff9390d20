"""`trustlab record`: asks each model what the file doesn't hold its answer to yet."""

import csv
import os
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.markup import escape
from rich.progress import track

from trustlab.csvfile import as_text, read_table
from trustlab.errors import InputError
from trustlab.extras import require
from trustlab.papers.advisor.recording.endpoint import EndpointModel
from trustlab.papers.advisor.recording.exam import Item, Reply, our_items, read_items
from trustlab.papers.advisor.recording.local import LocalModel

COLUMNS = ("question", "model", "confidence", "answer", "gold")
_HEADER = ",".join(COLUMNS).encode()


class Tally(NamedTuple):
    """How one model did on the questions asked for, those answered before this call included."""

    model: str
    right: int
    answered: int
    unanswered: int
    asked_now: int


def record(
    models: Sequence[str],
    out: str | Path,
    questions: int | str | Path = 1000,
    endpoint: str | None = None,
    samples: int = 0,
) -> list[Tally]:
    """Adds the answers of `models` to the CSV file `out`, each as it comes, so that a second call resumes.

    `questions` is how many of ours to ask, or a CSV file of the user's. The models are Hugging Face's,
    or with `endpoint` those that it serves. `samples` is for an endpoint without log probabilities.
    """
    if not models or not all(name.strip() and name.isprintable() for name in models):
        raise InputError("name at least one model, such as google/flan-t5-small")
    if samples < 0 or (samples and endpoint is None):
        raise InputError("samples is a count of replies from an endpoint; Hugging Face models need none")
    if endpoint is None:
        require("models", "a Hugging Face model")
    items = our_items(questions) if isinstance(questions, int) else read_items(Path(questions))
    path, tallies = Path(out), []
    try:
        known = _resume(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    for name in dict.fromkeys(unicodedata.normalize("NFC", name.strip()) for name in models):
        answers = known.setdefault(name, {})
        waiting = [item for item in items if item.name not in answers]
        if waiting:
            model = LocalModel(name) if endpoint is None else EndpointModel(name, endpoint, samples)
            answers |= _ask(model, name, waiting, path)
        answered = sum(bool(answers[item.name]) for item in items)
        right = sum(answers[item.name] == item.gold for item in items)
        tallies.append(Tally(name, right, answered, len(items) - answered, len(waiting)))
    return tallies


def _ask(model: Callable[[Item], Reply], name: str, items: list[Item], path: Path) -> dict[str, str]:
    console, answers = Console(stderr=True), {}
    with path.open("a", encoding="utf-8", newline="", buffering=1) as file:
        writer = csv.writer(file, lineterminator="\n")
        for item in track(items, escape(name), console=console, disable=not console.is_terminal):
            weights = model(item)
            total = sum(weights.values())
            answer = answers[item.name] = max(sorted(weights), key=weights.__getitem__) if total > 0 else ""
            confidence = repr(weights[answer] / total) if answer else ""
            writer.writerow([as_text(item.name), as_text(name), confidence, answer, item.gold])
            if not console.is_terminal and (len(answers) % 100 == 0 or len(answers) == len(items)):
                console.out(f"{name}: {len(answers):,} of {len(items):,} questions", highlight=False)
    return answers


def _resume(path: Path) -> dict[str, dict[str, str]]:
    """Readies the file for more rows, and gives each model's answers so far, by question."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab+") as file:
        file.seek(0)
        content = file.read()
        lines = content.splitlines()
        if lines and lines[0].removeprefix(b"\xef\xbb\xbf") != _HEADER:
            raise InputError(
                f"{path} doesn't begin with {_HEADER.decode()}, so it isn't ours: name a new file"
            )
        if not lines:
            file.write(_HEADER + b"\n")
        elif not content.endswith(b"\n"):
            if _is_whole(lines[-1]):
                file.write(b"\n")
            else:
                os.truncate(path, len(content) - len(lines.pop()))
    known: dict[str, dict[str, str]] = {}
    if any(lines[1:]):
        table = read_table(path)
        columns = (table.texts(COLUMNS.index(name)) for name in ("question", "model", "answer"))
        for question, model, answer in zip(*columns, strict=True):
            known.setdefault(model, {})[question] = answer
    return known


def _is_whole(line: bytes) -> bool:
    """Whether a row was written to its end, and not cut short by a full disk or a power cut."""
    [cells] = csv.reader([line.decode(errors="replace")])
    return len(cells) == len(COLUMNS) and bool(cells[-1])
