"""The questions that are put to a language model: ours, or the user's own."""

from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from string import ascii_uppercase

from trustlab.csvfile import plain, read_table
from trustlab.errors import InputError
from trustlab.papers.advisor.settings import BankSettings
from trustlab.papers.advisor.task.questions import Corpus

MOST_CHARACTERS = 30_000
"""Of a question with its options. A spreadsheet's cell holds little more."""

Reply = dict[str, float]
"""The weight that a model gives each letter. Empty if it chose none."""


@dataclass(frozen=True)
class Item:
    text: str
    options: tuple[str, ...]
    gold: str

    @property
    def letters(self) -> tuple[str, ...]:
        return tuple(ascii_uppercase[: len(self.options)])

    @property
    def name(self) -> str:
        """The question and its options on one line, as the file of answers has them."""
        options = (f"({letter}) {option}" for letter, option in zip(self.letters, self.options, strict=True))
        return " ".join(" ".join([self.text, *options]).split())

    @property
    def prompt(self) -> str:
        options = (f"{letter}. {option}" for letter, option in zip(self.letters, self.options, strict=True))
        return "\n".join([self.text, *options, "Reply with the letter of the right option only.", "Answer:"])


def our_items(count: int) -> list[Item]:
    """The first questions of the default bank, so that asking for more extends a file."""
    bank = BankSettings()
    if not 1 <= count <= bank.questions:
        raise InputError(f"the number of questions must be from 1 to {bank.questions:,}, not {count:,}")
    corpus = Corpus(bank.seed, bank.questions)
    pairs = zip(corpus.wordings()[:count], corpus.questions().gold, strict=False)
    return [Item(text, options, ascii_uppercase[gold]) for (text, options), gold in pairs]


def read_items(path: Path) -> list[Item]:
    """From a CSV file with the columns question, A, B and so on, and gold."""
    table = read_table(path, lambda cells: {"question", "a", "b"} <= set(map(plain, cells)))
    question, gold = table.find("question"), table.find("gold", "answer")
    columns = []
    for letter in ascii_uppercase:
        if (column := table.find(letter)) is None:
            break
        columns.append(table.texts(column))
    if question is None or gold is None or len(columns) < 2:
        raise InputError(f"{path}: the columns must be question, A, B and any further options, and gold")
    items: dict[str, Item] = {}
    for row, (text, letter, *cells) in enumerate(
        zip(table.texts(question), table.texts(gold), *columns, strict=True)
    ):
        item = Item(text, tuple(takewhile(bool, cells)), letter.upper())
        if not text or len(item.options) < 2 or any(cells[len(item.options) :]):
            raise table.error(row, "a question needs its text and two or more options, with no gap between")
        if item.gold not in item.letters:
            raise table.error(row, f"the gold is {letter[:40]!r}; give a letter from A to {item.letters[-1]}")
        if len(item.name) > MOST_CHARACTERS:
            raise table.error(row, f"a question with its options may have {MOST_CHARACTERS:,} characters")
        if items.setdefault(item.name, item).gold != item.gold:
            raise table.error(row, "this question is there twice, with different golds; remove one")
    return list(items.values())
