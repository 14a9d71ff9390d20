"""A model behind an OpenAI-compatible chat endpoint."""

import math
import os
import re
from collections import Counter
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from trustlab.errors import InputError
from trustlab.papers.advisor.recording.exam import Item, Reply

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


class EndpointModel:
    """Weighs each letter by its log probability or, given `samples`, by its votes among that many replies."""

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
