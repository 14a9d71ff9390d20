"""Passwords, tokens and keys: telling them from settings, and keeping them out of what is stored or shown.

When a spec is loaded, a placeholder such as `<secret:AGENT_API_KEY>` takes each one's place. Only the
settings that a trainer is handed have the values again. What the user's code then prints or writes is
searched for the values that this process knows.

A setting that is taken for a secret drops out of a run's id, which is as wrong as a leak. So the more a name
is also used for settings, the more its value must look like a credential.
"""

import io
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import translate
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

PLACEHOLDER = re.compile(r"<secret:(\w+)>")
MASK = "***"
DISTINCTIVE = 8
"""See `is_distinctive`."""

_FILES = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", "_netrc", ".pgpass", ".pypirc", ".npmrc", ".s3cfg"),
    *(".git-credentials", ".ssh", ".aws", ".kube", ".gnupg", ".secrets", "secrets.toml", "secrets.y*ml"),
    *("secrets.json", "credentials", "credentials.json", "kaggle.json", "*.pem", "*.p12", "*.pfx"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"),
)
_FILE = re.compile("|".join(map(translate, _FILES)))
_SERVICES = (
    "api|auth|wandb|openai|anthropic|gemini|hf|hub|huggingface|comet|neptune|aws|github|gh|gitlab|slack"
)
_SURE = re.compile(
    rf"""(?!(use|no|with|is|has|ask|skip|show)_)
    (.*(password|passwd|passphrase|apikey|authtoken) | .*_pwd | (.*_)?(db|smtp|user|admin|proxy)_pass
    | (.*_)?(credentials?|authorization|api_keys)
    | (.*_)?({_SERVICES}|access|secret)_key
    | (.*_)?({_SERVICES}|access|refresh|bearer|session|bot|client|app|jwt)_(token|secret))
    (_\d+)?""",
    re.VERBOSE,
)
_LIKELY = re.compile(r"token|secrets?")
"""With any value but a plain word."""
_POSSIBLE = re.compile(
    r"(.*_(token|secret|password)|(.*_)?(private|licen[cs]e|account|subscription|encryption|signing|client|app)_key)"
    r"(_\d+)?"
)
"""With a value that looks random."""
_NO_VALUE = re.compile(
    r"(?i:none|null|true|false)|\W{0,3}|[<\[].*[>\]]|\$?\{[^{}]+\}|\$[A-Z_]+|[-+]?\d{1,5}(\.\d*)?(e[-+]?\d+)?"
)
_PLAIN_WORD = re.compile(r"[A-Za-z]{1,10}|\d+|.{,3}")
_VALUE = r"""(?P<quote>["']?)(?P<value>(?<=")[^"]+(?=")|(?<=')[^']+(?=')|[^\s"']+)"""
_URL_PASSWORD = re.compile(r"""://[^\s/:@"']*:(?P<value>[^\s/"']+)@""")
_RANDOM_IN_TEXT = [
    re.compile(r"://(?P<value>[\w-]{20,})@"),
    re.compile(r"""(?i)\b(Bearer|Authorization: \w+) (?P<value>[\w.~+/=-]{8,})"""),
    re.compile(r"""(?i)[?&](?P<name>[\w-]*(key|signature)|sig)=(?P<value>[^\s&"'#]+)"""),
    re.compile(r"(?<![\w-])(?P<value>(hf_|sk-|gsk_|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AIza)[\w-]{20,})"),
    re.compile(r"hooks\.slack\.com/services/(?P<value>[\w/]+)"),
    re.compile(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----(?P<value>.+?)-----END"),
]
_IN_QUERY = re.compile(r"""[?&](?P<name>[\w-]+)=(?P<value>[^\s&"'#]+)""")
_WHOLE_WORD = re.compile(r"(?s)[-+]*(?P<name>[\w.-]+)=(?P<value>\S.*)")
_QUOTED_WORD = re.compile(r"""(["'])[-+]*(?P<name>[\w.-]+)=(?P<value>.+?)\1""")
_ASSIGNED = re.compile(rf"(?<![\w.?&-])(?=[-+]*(?P<name>\w[\w.-]*)={_VALUE})")
_FLAGGED = re.compile(rf"(?<!\S)(?=--?(?P<name>\w[\w.-]*)\s+(?!-){_VALUE})")
_IN_JSON = re.compile(r'"(?P<name>[\w.-]+)":\s*"(?P<value>[^"]+)"')

_known: set[str] = set()


def is_secret_file(name: str) -> bool:
    """Whether a file or a folder of that name is where credentials are usually kept."""
    last = name.rpartition("/")[2].lower()
    return bool(_FILE.match(last)) and not last.endswith((".example", ".sample"))


def is_secret_name(name: str) -> bool:
    """Whether a secret may go by it: true for `api_key` or `--hf-token`, and false for `max_tokens`."""
    return any(each.fullmatch(_words(name)) for each in (_SURE, _LIKELY, _POSSIBLE))


def is_secret(name: str, value: str, loosely: bool = False) -> bool:
    """True for `password: red` and `token: hunter2`; false for `token: red` and `pool_token: layer_12`.

    `loosely` is for what is no setting of a spec's, where a mistake changes no id.
    """
    words = _words(name)
    if not _is_value(value):
        return False
    if _LIKELY.fullmatch(words) or (loosely and re.fullmatch(r".*_(token|secret)", words) and name.isupper()):
        return not is_plain_word(value)
    possible = _POSSIBLE.fullmatch(words) or (loosely and re.fullmatch(r"(.*_)?key", words))
    return bool(_SURE.fullmatch(words) or (possible and looks_random(value)))


def is_plain_word(value: str) -> bool:
    return bool(_PLAIN_WORD.fullmatch(value))


def is_distinctive(value: str) -> bool:
    """Whether it is taken for the secret wherever it occurs. Any other may be a word of the user's data."""
    return len(value) >= DISTINCTIVE and not is_plain_word(value)


def looks_random(value: str) -> bool:
    """Not if it is made of words and numbers, as `reserved_token_12` is."""
    parts = re.findall(r"[A-Za-z0-9]+", value)
    return len(value) >= 12 and not all(re.fullmatch(r"[A-Za-z]{,19}\d{,8}[A-Za-z]?", each) for each in parts)


@lru_cache(maxsize=4096)
def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name.rpartition(".")[2]).strip("_").lower()


def variable(name: str) -> str:
    """What a spec holds for an environment variable: its value, or a placeholder if that is a secret."""
    value = os.environ[name]
    return f"<secret:{name}>" if _of_variable(name, value) or is_secret(name, value) else value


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
        if len(value) > 1 and _is_varied(path) and all(is_plain_word(str(each)) for each in value):
            return [*value]  # Nobody compares passwords, unless they are a task's.
        flags = ["", *(str(each) if re.fullmatch(r"-[\w.-]+", str(each)) else "" for each in value)]
        return [
            placeholder(str(each), flag)
            if type(each) in (str, int) and is_secret(flag, str(each)) and str(each)[0] != "-"
            else _hide(each, name_for, path)
            for flag, each in zip(flags, value, strict=False)
        ]
    if type(value) in (str, int) and _is_secret_at(path, str(value)):
        return placeholder(str(value))
    if not isinstance(value, str):
        return value
    found = spans(value)
    names = [placeholder(value[start:end], name) for start, end, name in found]
    for (start, end, _), name in reversed(list(zip(found, names, strict=True))):
        value = value[:start] + name + value[end:]
    return value


def _is_varied(path: tuple[str, ...]) -> bool:
    path = path[2 * (path[:1] == ("arms",)) :]
    return bool(path) and path[0].partition(".")[0] in ("grid", "search", "parameters")


def _is_secret_at(path: tuple[str, ...], value: str) -> bool:
    keys = [key for key in path[2 * (path[:1] == ("arms",)) :] if key not in ("choices", "values", "value")]
    groups = {"secrets", "credentials"}.intersection(".".join(keys).split("."))
    return any(is_secret(key, value) for key in (*keys[-1:], *groups))


def _is_value(text: str) -> bool:
    return not (_NO_VALUE.fullmatch(text) or "<secret:" in text)


def spans(text: str) -> list[tuple[int, int, str]]:
    """Where a command line or an address has secrets, and what it calls each."""
    patterns = (_QUOTED_WORD, _ASSIGNED, _FLAGGED, _IN_JSON, _IN_QUERY)
    named = [each for pattern in patterns for each in pattern.finditer(text)]
    whole = [] if re.search(r"\s(-|\S+=)", text) else filter(None, [_WHOLE_WORD.fullmatch(text)])
    found = [each for each in (*whole, *named) if is_secret(each["name"], each["value"])]
    found += [each for each in _URL_PASSWORD.finditer(text) if _is_password(each["value"])]
    found += [m for pattern in _RANDOM_IN_TEXT for m in pattern.finditer(text) if looks_random(m["value"])]
    places = [(*each.span("value"), each.groupdict().get("name", "password")) for each in found]
    # As a shell leaves `--set agent.login=$WANDB_API_KEY`.
    own = (each for each in _secrets_of(os.environ) if each in text and looks_random(each))
    places += [(*each.span(), "secret") for secret in own for each in re.finditer(re.escape(secret), text)]
    kept: list[tuple[int, int, str]] = []
    for start, end, name in places:
        if all(end <= other[0] or other[1] <= start for other in kept):
            kept.append((start, end, name))
    return sorted(kept)


def _is_password(text: str) -> bool:
    return text != MASK and (_is_value(text) or text.isdigit())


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

            text = io.StringIO(decoded(path.read_bytes()), newline=None)
            own = {name: value for name, value in dotenv_values(stream=text).items() if value}
            random = r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z0-9]{12})[\w+=.-]{16,}"
            remember([*_secrets_of(own), *(value for value in own.values() if re.fullmatch(random, value))])
            found = own | found
    return found | dict(os.environ)


def decoded(content: bytes) -> str:
    return content.decode(json.detect_encoding(content), errors="replace")


def _secrets_of(variables: Mapping[str, str]) -> list[str]:
    return [each for name, value in variables.items() for each in _of_variable(name, value)]


@lru_cache(maxsize=4096)
def _of_variable(name: str, value: str) -> list[str]:
    if is_secret(name, value, loosely=True):
        return [value] * (len(value) >= 4 and not Path(value).is_absolute())
    found = [each["value"] for each in _URL_PASSWORD.finditer(value) if _is_password(each["value"])]
    found += [each["value"] for each in _IN_QUERY.finditer(value) if is_secret(each["name"], each["value"])]
    random = (each["value"] for pattern in _RANDOM_IN_TEXT for each in pattern.finditer(value))
    return [*found, *filter(looks_random, random)]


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
            text = text.replace(form, MASK) if is_distinctive(form) else re.sub(alone, MASK, text)
    return _URL_PASSWORD.sub(_masked_password, text) if "://" in text else text


def undecided(text: str) -> int:
    """How many characters at its end may be the start of a secret, whose rest is yet to be printed."""
    sizes = (n for form in spellings(known()) for n in range(1, len(form)) if text.endswith(form[:n]))
    return max(sizes, default=0)


def _masked_password(found: re.Match[str]) -> str:
    kept = PLACEHOLDER.fullmatch(found["value"])
    return found[0] if kept else f"{found.string[found.start() : found.start('value')]}{MASK}@"
