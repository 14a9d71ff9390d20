"""`trustlab record`: has language models answer questions, to make the file that `env.records` reads."""

import csv
import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from string import ascii_uppercase
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry
from rich.console import Console
from rich.markup import escape
from rich.progress import track

from trustlab.csvfile import as_text, plain, read_table
from trustlab.errors import InputError
from trustlab.extras import require
from trustlab.papers.advisor.settings import BankSettings
from trustlab.papers.advisor.task.questions import Corpus

MOST_CHARACTERS = 30_000
"""Of a question with its options. A spreadsheet's cell holds little more."""

Reply = dict[str, float]
"""The weight that a model gives each letter. Empty if it chose none."""

KEY = "TRUSTLAB_API_KEY"
"""Our own variable, so that a key meant for one provider is never sent to another unasked."""

_TOKENS = 16
_SECONDS = 10, 300
_RETRY = Retry(
    total=6,
    connect=1,
    backoff_factor=1,
    status_forcelist=(429, 500, 502, 503, 504),
    allowed_methods=None,
    raise_on_status=False,
)

COLUMNS = ("question", "model", "confidence", "answer", "gold")
_HEADER = ",".join(COLUMNS).encode()


@dataclass(frozen=True)
class Item:
    """A question as it is put to a model."""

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


class EndpointModel:
    """A model behind an OpenAI-compatible chat endpoint.

    It weighs each letter by its log probability or, given `samples`, by its votes among that many replies.
    """

    def __init__(self, name: str, url: str, samples: int = 0) -> None:
        if not re.match(r"https?://[^/]", url):
            raise InputError("an endpoint is an address such as http://localhost:8080/v1")
        self._name, self._samples = name, samples
        self._url = url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self._host = urlsplit(url).netloc.rpartition("@")[2]
        self._session = requests.Session()
        self._session.mount(self._url, HTTPAdapter(max_retries=_RETRY))
        if key := os.environ.get(KEY, "").strip():
            self._session.headers["Authorization"] = f"Bearer {key}"

    def __call__(self, item: Item) -> Reply:
        if self._samples:
            replies = (self._ask(item, temperature=1, seed=seed) for seed in range(self._samples))
            votes = (letter_in(reply["message"].get("content") or "", item.letters) for reply in replies)
            return {letter: float(count) for letter, count in Counter(filter(None, votes)).items()}
        logprobs = self._ask(item, temperature=0, logprobs=True, top_logprobs=20).get("logprobs") or {}
        if logprobs.get("content") is None:
            raise InputError(
                f"{self._host} gives no log probabilities: count votes instead, with --samples 10"
            )
        return weigh(logprobs["content"], item.letters)

    def _ask(self, item: Item, **options: Any) -> dict[str, Any]:
        chat = [{"role": "user", "content": item.prompt}]
        request = {"model": self._name, "messages": chat, "max_tokens": _TOKENS, **options}
        try:
            response = self._session.post(self._url, json=request, timeout=_SECONDS)
        except requests.RequestException as error:
            cause = type(error).__name__
            raise InputError(f"no reply from {self._host} ({cause}): check it, and run this again") from None
        if not response.ok:
            hint = f"; set {KEY}" if response.status_code in (401, 403) else ""
            raise InputError(f"{self._host} replied {response.status_code} {response.text[:300]!r}{hint}")
        try:
            return response.json()["choices"][0]
        except (ValueError, LookupError, TypeError):
            raise InputError(f"{self._host} sent no chat completion: does the address end in /v1?") from None


def letter_in(reply: str, letters: tuple[str, ...]) -> str | None:
    """The first letter that stands alone. "A bag" and "I think" begin sentences, and choose nothing."""
    match = re.search(rf"\b(?![AI] (?!is\b)[a-z])[{''.join(letters)}]\b", reply)
    return match[0] if match else None


def weigh(tokens: list[dict[str, Any]], letters: tuple[str, ...]) -> Reply:
    """The letters' probabilities where the reply names one or, if it never does, at its first token."""
    chosen = letter_in("".join(token["token"] for token in tokens), letters)
    naming = [token for token in tokens if _bare(token) == chosen]
    weights: Reply = {}
    for token in (naming or tokens)[:1]:
        for rival in token.get("top_logprobs") or [token]:
            if _bare(rival) in letters:
                weights[_bare(rival)] = weights.get(_bare(rival), 0.0) + math.exp(rival["logprob"])
    return weights


def _bare(token: dict[str, Any]) -> str:
    return token["token"].strip(" \n().:*")


class LocalModel:
    """A Hugging Face model on this machine. It weighs each letter by its probability as the first token."""

    def __init__(self, name: str) -> None:
        """`name` is a model on the hub, or a folder."""
        transformers = import_module("transformers")  # By name, or mypy spends a minute inside it.
        import torch

        try:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            self._encodes = config.is_encoder_decoder
            kind = transformers.AutoModelForSeq2SeqLM if self._encodes else transformers.AutoModelForCausalLM
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            precision = "auto" if torch.cuda.is_available() else torch.float32
            self._model = kind.from_pretrained(name, dtype=precision, trust_remote_code=False)
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f'can\'t load the model "{name}"; is it for an endpoint? {cause}') from error
        self._model.to("cuda" if torch.cuda.is_available() else "cpu")
        self._context = getattr(config, "max_position_embeddings", None)

    def __call__(self, item: Item) -> Reply:
        import torch

        tokenizer, model = self._tokenizer, self._model
        if tokenizer.chat_template:
            chat = [{"role": "user", "content": item.prompt}]
            inputs = tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
            )
        else:
            inputs = tokenizer(item.prompt, return_tensors="pt")
        if self._context and inputs["input_ids"].shape[1] > self._context:
            return {}
        if self._encodes:
            inputs["decoder_input_ids"] = torch.tensor([[model.generation_config.decoder_start_token_id]])
        with torch.inference_mode():
            chances = model(**inputs.to(model.device)).logits[0, -1].cpu().double().softmax(-1)
        return {letter: float(chances[self._tokens(letter)].sum()) for letter in item.letters}

    def _tokens(self, letter: str) -> list[int]:
        """A letter's token, with a space before it and without."""
        spellings = (letter, f" {letter}")
        return sorted({self._tokenizer.encode(text, add_special_tokens=False)[-1] for text in spellings})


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
