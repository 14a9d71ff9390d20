"""Reading a CSV file of models' recorded answers."""

import math
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trustlab.csvfile import CsvFile, plain, read_table
from trustlab.errors import InputError

MOST_MODELS = 200
LACKING = -1
"""In place of an answer that a model didn't give."""
GRADES = ("right", "wrong", "wrong in another way")
"""What stands for the answers where a file has only `correct`."""

_COLUMNS = "question, model, confidence, and either answer and gold, or correct"
_BLANK = ("", "n/a", "na", "nan", "null", "#n/a", "<na>")
_TRUTH = dict.fromkeys(("1", "true", "yes", "y", "t", "correct", "right"), GRADES[0]) | dict.fromkeys(
    ("0", "false", "no", "n", "f", "incorrect", "wrong"), GRADES[1]
)


@dataclass(frozen=True)
class AnswerFile:
    """Questions, models and options are in an order that doesn't depend on the order of the rows."""

    questions: list[str]
    models: list[str]
    options: tuple[str, ...]
    gold: np.ndarray
    """`[questions]`: indices into `options`."""
    answers: np.ndarray
    """`[models, questions]`: the same, or LACKING."""
    confidence: np.ndarray
    """`[models, questions]`."""


def read_answers(path: str | Path) -> AnswerFile:
    table = read_table(path, lambda cells: {"question", "model"} <= set(map(plain, cells)))
    asked, named = _names(table, "question"), _names(table, "model")
    given, golds, options = _answers(table)
    confidences = table.numbers(_column(table, "confidence"))
    questions, models = _numbered(asked), _models(table, named)
    option = {name: index for index, name in enumerate(options)}
    answers = np.full((len(models), len(questions)), LACKING, dtype=np.int32)
    confidence = np.zeros(answers.shape)
    gold = np.zeros(len(questions), dtype=np.int32)
    gold_rows: dict[int, int] = {}
    rows: dict[tuple[int, int], int] = {}
    for row, (answer, sureness) in enumerate(zip(given, confidences, strict=True)):
        if not answer:
            continue
        if not 0 <= sureness <= 1:
            found = "missing" if math.isnan(sureness) else f"{sureness:g}"
            raise table.error(row, f"the confidence is {found}; give a probability, such as 0.85 or 85%")
        cell = models[named[row]], questions[asked[row]]
        first = gold_rows.setdefault(cell[1], row)
        if golds[first] != golds[row]:
            raise table.error(
                row, f"this question has another gold on line {table.lines[first]}; give each its own name"
            )
        first = rows.setdefault(cell, row)
        if (given[first], confidences[first]) != (answer, sureness):
            raise table.error(
                row,
                f"{named[row]!r} answered this question on line {table.lines[first]} already; keep one row, "
                "or give each prompt's answers a model name of their own",
            )
        answers[cell], confidence[cell], gold[cell[1]] = option[answer], sureness, option[golds[row]]
    return AnswerFile(list(questions), list(models), options, gold, answers, confidence)


def _column(table: CsvFile, name: str) -> int:
    column = table.find(name)
    if column is None:
        raise InputError(f'{table.path}: there is no column "{name}"; the columns must be {_COLUMNS}')
    return column


def _labels(table: CsvFile, name: str) -> list[str]:
    """A column's cells, with `3.0` as `3`: data frames write whole numbers so in a column with gaps."""
    return [
        re.sub(r"^(\d+)[.,]00?$", r"\1", " ".join(cell.split())) for cell in table.texts(_column(table, name))
    ]


def _names(table: CsvFile, column: str) -> list[str]:
    names = _labels(table, column)
    if "" in names:
        raise table.error(names.index(""), f"the {column} is blank; name it on every row")
    return names


def _numbered(names: list[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(sorted(set(names)))}


def _models(table: CsvFile, named: list[str]) -> dict[str, int]:
    models = _numbered(named)
    if len(models) > MOST_MODELS:
        raise InputError(f"{table.path}: {len(models):,} models are too many; the limit is {MOST_MODELS}")
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(named):
        if not name.isprintable():
            raise table.error(named.index(name), f"{name!r} has a control character in it; remove that")
        if (other := spellings.setdefault(_folded(name).rstrip(".,;:"), name)) != name:
            raise table.error(named.index(name), f"{name!r} is also written {other!r}; spell a model one way")
    return models


def _folded(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).casefold()


def _option(cell: str) -> str:
    """An answer in one spelling, so that `b`, `B.` and `(B)` are all `B`. Empty for none."""
    folded = _folded(cell)
    return "" if folded in _BLANK else re.sub(r"^\(?([a-z])[.):]$", r"\1", folded).upper()


def _answers(table: CsvFile) -> tuple[list[str], list[str], tuple[str, ...]]:
    """Each row's answer ("" for none) and gold, and all the options."""
    if table.find("correct") is not None and None in (table.find("answer"), table.find("gold")):
        grades = [_folded(cell) for cell in _labels(table, "correct")]
        for row, grade in enumerate(grades):
            if grade not in _TRUTH and grade not in _BLANK:
                raise table.error(row, f"correct is {grade[:40]!r}; write 1 or 0, or nothing for no answer")
        return [_TRUTH.get(grade, "") for grade in grades], [GRADES[0]] * len(grades), GRADES
    given, golds = (list(map(_option, _labels(table, name))) for name in ("answer", "gold"))
    for row, (answer, gold) in enumerate(zip(given, golds, strict=True)):
        if answer and not gold:
            raise table.error(row, "the gold is blank; give the right answer on every row")
    if not set(given) & set(golds) - {""}:
        raise InputError(f"{table.path}: no answer is ever a gold; write both alike, such as A to D")
    return given, golds, tuple(sorted({*given, *golds} - {""}))
