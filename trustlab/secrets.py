"""Passwords, tokens and keys: telling them from settings, and keeping them out of what is stored or shown.

When a spec is loaded, a placeholder such as `<secret:AGENT_API_KEY>` takes each one's place. Only the
settings that a trainer is handed have the values again. What the user's code then prints or writes is
searched for the values that this process knows.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatch
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

PLACEHOLDER = re.compile(r"<secret:(\w+)>")
MASK = "***"
DISTINCTIVE = 8
"""A value this long is taken for the secret wherever it occurs. A shorter one may be part of a word."""

_FILES = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", "_netrc", ".pgpass", ".pypirc", ".npmrc", ".s3cfg"),
    *(".git-credentials", ".ssh", ".aws", ".kube", ".gnupg", ".secrets", "secrets.toml", "secrets.y*ml"),
    *("secrets.json", "credentials", "credentials.json", "kaggle.json", "*.pem", "*.p12", "*.pfx"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"),
)
_NAME = re.compile(
    r"""(?!(use|no|with|is|has|ask|skip)_)
    (.*(password|passwd|passphrase|apikey|authtoken) | .*_pwd | (.*_)?(db|smtp|user|admin|proxy)_pass
    | (.*_)?(secrets?|credentials?|authorization|token|api_keys)
    | (.*_)?(api|access|secret|private|licen[cs]e|auth|account|subscription|encryption|signing|client|app
        |wandb|openai|anthropic|gemini|hf|comet|aws)_key)
    (_\d+)?""",
    re.VERBOSE,
)
_VOCABULARY = re.compile(r"(.*_)?(pad|eos|bos|eot|unk|sep|cls|mask|start|end|stop|special|per|next)_token")
_NO_VALUE = re.compile(r"(?i)|none|null|true|false|[<\[].*[>\]]|\$?\{[^{}]+\}|\$\w+")
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?")
_VALUE = r"""(?P<quote>["']?)(?P<value>(?<=")[^"]+(?=")|(?<=')[^']+(?=')|[^\s"']+)"""
_IN_TEXT = [
    re.compile(r"""://[^\s/:@"']*:(?P<value>[^\s/"']+)@"""),
    re.compile(r"://(?P<value>[\w-]{20,})@"),
    re.compile(r"""(?i)\b(Bearer|Authorization: \w+) (?P<value>[\w.~+/=-]{8,})"""),
    re.compile(
        r"""(?i)[?&](?P<name>[\w-]*(token|key|secret|password|signature)|sig)=(?P<value>[^\s&"'#]+)"""
    ),
]
_WHOLE_WORD = re.compile(r"(?s)[-+]*(?P<name>[\w.-]+)=(?P<value>\S.*)")
_QUOTED_WORD = re.compile(r"""(["'])[-+]*(?P<name>[\w.-]+)=(?P<value>.+?)\1""")
_ASSIGNED = re.compile(rf"(?<![\w.?&-])(?=[-+]*(?P<name>\w[\w.-]*)={_VALUE})")
_FLAGGED = re.compile(rf"(?<!\S)(?=--?(?P<name>\w[\w.-]*)\s+(?!-){_VALUE})")
_IN_JSON = re.compile(r'"(?P<name>[\w.-]+)":\s*"(?P<value>[^"]+)"')

_known: set[str] = set()


def is_secret_file(name: str) -> bool:
    """Whether a file or a folder of that name is where credentials are usually kept."""
    last = Path(name).name.lower()
    return any(fnmatch(last, each) for each in _FILES) and not last.endswith((".example", ".sample"))


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """True for `api_key`, `--hf-token` or `db.password`; false for `max_tokens` or `pad_token`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name.rpartition(".")[2]).strip("_").lower()
    return bool(_NAME.fullmatch(words)) and not _VOCABULARY.fullmatch(words)


def variable(name: str) -> str:
    """What a spec holds for an environment variable: its value, or a placeholder if that is a secret."""
    return (
        f"<secret:{name}>"
        if _secrets_of({name: os.environ[name]}) or is_secret_name(name)
        else os.environ[name]
    )


def hidden(value: Any) -> tuple[Any, dict[str, str]]:
    """A JSON value with placeholders for its secrets, and what each stands for.

    One is named after where it was written and never after its value, so a new value changes no id.
    """
    values: dict[str, str] = {}

    def name_for(path: tuple[str, ...], secret: str) -> str:
        stem = re.sub(r"[\W_]+", "_", "_".join(path)).strip("_").upper()
        name = next(each for n in count(1) if (each := f"{stem}_{n}" if n > 1 else stem) not in values)
        values[name] = secret
        return name

    return _hide(value, name_for), values


def _hide(value: Any, name_for: Callable[[tuple[str, ...], str], str], path: tuple[str, ...] = ()) -> Any:
    def placeholder(secret: str, *inside: str) -> str:
        remember([secret])
        return f"<secret:{name_for((*path, *inside), secret)}>"

    if isinstance(value, dict):
        return {key: v if key == "rename" else _hide(v, name_for, (*path, key)) for key, v in value.items()}
    if isinstance(value, list | tuple):
        flags = [
            "",
            *(each if isinstance(each, str) and re.fullmatch(r"-[\w.-]+", each) else "" for each in value),
        ]
        return [
            placeholder(each, flag)
            if isinstance(each, str) and is_secret_name(flag) and _is_value(each) and each[0] != "-"
            else _hide(each, name_for, path)
            for flag, each in zip(flags, value, strict=False)
        ]
    if not isinstance(value, str):
        return value
    if _holds_secrets(path) and not _NO_VALUE.fullmatch(value) and not PLACEHOLDER.search(value):
        return placeholder(value)
    spans = _spans(value)
    names = [placeholder(value[start:end], name) for start, end, name in spans]
    for (start, end, _), name in reversed(list(zip(spans, names, strict=True))):
        value = value[:start] + name + value[end:]
    return value


def _holds_secrets(path: tuple[str, ...]) -> bool:
    keys = [key for key in path[2 * (path[:1] == ("arms",)) :] if key not in ("choices", "values", "value")]
    return bool(keys) and (is_secret_name(keys[-1]) or not {"secrets", "credentials"}.isdisjoint(keys))


def _is_value(text: str) -> bool:
    return not (_NO_VALUE.fullmatch(text) or _NUMBER.fullmatch(text) or "<secret:" in text)


def _spans(text: str) -> list[tuple[int, int, str]]:
    """Where a command line or an address has secrets, and what it calls each."""
    named = [
        each for pattern in (_QUOTED_WORD, _ASSIGNED, _FLAGGED, _IN_JSON) for each in pattern.finditer(text)
    ]
    whole = [] if re.search(r"\s(-|\S+=)", text) else filter(None, [_WHOLE_WORD.fullmatch(text)])
    found = [each for each in (*whole, *named) if is_secret_name(each["name"]) and _is_value(each["value"])]
    found += [
        each
        for pattern in _IN_TEXT
        for each in pattern.finditer(text)
        if _is_value(f"{each['value']}") or each["value"].isdigit()
    ]
    spans: list[tuple[int, int, str]] = []
    for each in found:
        start, end = each.span("value")
        if all(end <= other[0] or other[1] <= start for other in spans):
            spans.append((start, end, each.groupdict().get("name", "password")))
    return sorted(spans)


def reveal(text: str, values: Mapping[str, str]) -> str:
    return PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


def look_up(value: Any, folders: Iterable[str | Path]) -> dict[str, str]:
    """What the environment and each folder's `.env` have for the placeholders in a JSON value."""
    variables = _environment(folders)
    names = PLACEHOLDER.findall(json.dumps(value, ensure_ascii=False))
    found = {name: variables[name] for name in names if name in variables}
    remember(found.values())
    return found


def _environment(folders: Iterable[str | Path]) -> dict[str, str]:
    """This process's variables, over those of each folder's `.env`, whose secrets are remembered."""
    found: dict[str, str] = {}
    for path in (each for folder in folders for each in sorted(Path(folder).glob(".env*"))):
        if is_secret_file(path.name) and os.access(path, os.R_OK) and path.is_file():
            from dotenv import dotenv_values

            with path.open(encoding="utf-8-sig", errors="replace") as file:
                own = {name: value for name, value in dotenv_values(stream=file).items() if value}
            random = r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z0-9]{12})[\w+=.-]{16,}"
            remember([*_secrets_of(own), *(value for value in own.values() if re.fullmatch(random, value))])
            found = own | found
    return found | dict(os.environ)


def _secrets_of(variables: Mapping[str, str]) -> list[str]:
    found = []
    for name, value in variables.items():
        if is_secret_name(name) or (name.endswith("_KEY") and len(value) >= 2 * DISTINCTIVE):
            found += [value] * (len(value) >= 4 and _is_value(value) and not Path(value).is_absolute())
        elif "://" in value:
            found += [each["value"] for pattern in _IN_TEXT for each in pattern.finditer(value)]
    return found


def remember(values: Iterable[str]) -> None:
    """From now on, this process scrubs these."""
    _known.update(values)


def known() -> frozenset[str]:
    """The secrets that this process has met, with those of its environment."""
    return frozenset(_known).union(_secrets_of(os.environ))


@lru_cache(maxsize=8)
def spellings(values: frozenset[str]) -> list[str]:
    """Each as it is, and as JSON, Python, a shell, YAML or a URL would write it. The longest first."""
    forms = {
        form
        for value in values
        for form in (
            *(value, json.dumps(value)[1:-1], repr(value)[1:-1], quote(value, safe="", errors="replace")),
            *(unquote(value), value.replace("'", "'\"'\"'"), value.replace("'", "''")),
            re.sub(r"([{}])\1", r"\1", value),
        )
    }
    return sorted(filter(str.strip, forms), key=lambda form: (-len(form), form))


def scrub(text: str) -> str:
    """The text without the secrets that this process knows, and without the password of any URL."""
    for form in spellings(known()):
        if form in text:
            alone = rf"(?<![A-Za-z0-9]){re.escape(form)}(?![A-Za-z0-9])"
            text = text.replace(form, MASK) if len(form) >= DISTINCTIVE else re.sub(alone, MASK, text)
    return _IN_TEXT[0].sub(_masked_password, text) if "://" in text else text


def undecided(text: str) -> int:
    """How many characters at its end may be the start of a secret, whose rest is yet to be printed."""
    sizes = (n for form in spellings(known()) for n in range(1, len(form)) if text.endswith(form[:n]))
    return max(sizes, default=0)


def _masked_password(found: re.Match[str]) -> str:
    kept = PLACEHOLDER.fullmatch(found["value"])
    return found[0] if kept else f"{found.string[found.start() : found.start('value')]}{MASK}@"
