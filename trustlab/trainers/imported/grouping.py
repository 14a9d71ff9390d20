"""Which logs are one run, and which runs one arm: by their paths and the settings that they logged."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from trustlab.errors import InputError
from trustlab.plugin.importer import Request
from trustlab.plugin.run import name_for
from trustlab.secrets import is_secret
from trustlab.trainers.imported.logs import Log, setting
from trustlab.wording import abridged, suggestion

MOST_NAMED = 5

_PHASES = "train|training|eval|evaluations?|test|val|valid|validation|monitor|progress"
_ROLE = re.compile(
    rf"(?<![^/])({_PHASES}|logs?|tb|tensorboard|events|metrics|results|\.hydra)(?![^/])"
    rf"|(?<![^/])({_PHASES})[_.-](?=[^/]*$)|[_.-]({_PHASES})$"
)
"""What tells a run's logs apart, and not runs."""
_TIME = re.compile(
    r"(?<!\d)(20\d\d-?[01]\d-?[0-3]\d([T_ -]?\d\d[-:_.]?\d\d([-:_.]?\d\d)?)?|1[4-9]\d{8}(\.\d+)?"
    r"|\d\d[-:]\d\d[-:]\d\d)(?!\d)|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d"
)
_RANDOM_NAME = re.compile(r"([a-z]+-[a-z]+)-\d+")
"""The random names that MLflow gives to runs."""
_TASK = re.compile(r"(?<![A-Za-z0-9])[A-Z][a-z][A-Za-z0-9]*-v\d+")
_SEEDS = [
    re.compile(rf"(?<![A-Za-z]){word}(\d+)(?!\.?\d|[a-z])", re.I)
    for word in ("seed[ _=-]?", "(?:s|run|rep)[_-]?")
]
_NUMBER = re.compile(r"(?<![^ _/-])(?<!\de-)\d+(?![^ _/-])")
_COUNTER = re.compile(r"\b(\w*PPO|A2C|\w*DQN|SAC|TD3|DDPG|TQC|TRPO)_\d+$")
"""Stable-Baselines3 numbers its folders."""
_PAIR = re.compile(r"([A-Za-z][\w.]*)=(-?[\d.]+(?:e[+-]?\d+)?(?=_|$)|[^,/=]+?(?=[,/]|_[A-Za-z]+=|$))")
_SEED_KEY = re.compile(r"(\w+\.)?(random_)?seed", re.I)
_TASK_KEY = re.compile(r"env|env[_.]?(id|name)|gym_id|task", re.I)
_BOOKKEEPING = re.compile(
    r"(^|[_./-])(seeds?|(log|out|save)?dir|path|folder|run(_?(name|id))?|time(stamp)?$|date|host(name)?|device|cuda"
    r"|gpu|uuid|wandb|track|verbose|video|port|job|pid|trial)($|[_./-])",
    re.I,
)
"""Settings that say where a run ran and what it wrote. They make no arm."""


@dataclass
class LoggedRun:
    """The logs of one run, and what is known of it so far."""

    path: str
    logs: list[Log]
    settings: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    seed: int | None = None
    task: str | None = None
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def place(self) -> str:
        return self.logs[0].place if len(self.logs) == 1 or self.logs[0].part else self.path or "."


def group(logs: Sequence[Log], request: Request) -> tuple[list[LoggedRun], list[str]]:
    """Each run with its labels and seed, and sentences on where those came from."""
    pattern = _compiled(request.pattern) if request.pattern else None
    runs, left = _by_pattern(logs, pattern, request) if pattern else _by_paths(logs, request.metric)
    fields = [*pattern.groupindex] if pattern else []
    for run in runs:
        _describe(run, found.groupdict() if pattern and (found := pattern.match(run.path)) else None)
    logged = all(run.seed is not None for run in runs)
    for run in () if logged else runs:
        run.seed = None
    if not pattern:
        _seeds_from_names(runs, needed=not logged, sure=not request.by)
    keys = [key for key in fields if key not in ("arm", "seed", "task")] + [*request.by]
    axes = _label(runs, keys if keys or "arm" in fields else None, logged, guessed=not pattern and not keys)
    origin = "the pattern" if "seed" in fields else "the logged settings" if logged else "the names"
    seeds = "no seed is known, so runs are numbered" if runs[0].seed is None else f"seeds come from {origin}"
    explanation = [f"Arms come from {axes}; {seeds}." if axes else f"The runs are one arm; {seeds}."]
    if left:
        why = "don't fit the pattern" if pattern else f'lack "{request.metric}"'
        explanation.append(f"Left out, since they {why}: {abridged(left, MOST_NAMED)}.")
    return _numbered(runs), explanation


def _describe(run: LoggedRun, given: dict[str, str] | None) -> None:
    """Fills in its settings, task, seed and name. `given` is what `--pattern` found in its path."""
    logged = {key: value for log in run.logs for key, value in log.settings.items()}
    run.settings = {key: value for key, value in logged.items() if not is_secret(key, str(value), True)}
    run.task = _logged_value(run, _TASK_KEY, str) or next(iter(_TASK.findall(run.path)), None)
    run.seed = _logged_value(run, _SEED_KEY, int)
    if given is None:
        run.name = _TIME.sub("", run.path).replace(run.task or "", "")
        return
    run.name, run.task = given.pop("arm", ""), given.pop("task", run.task)
    run.seed = int(given.pop("seed")) if "seed" in given else run.seed
    run.settings |= {key: setting(value) for key, value in given.items()}


def _numbered(runs: list[LoggedRun]) -> list[LoggedRun]:
    """The runs arm by arm, each with a seed of its own."""
    arms = defaultdict[str, dict[int, LoggedRun]](dict)
    for run in sorted(runs, key=lambda run: _natural_order(run.path)):
        own = arms[name := name_for(run.labels)]
        run.seed = len(own) if run.seed is None else run.seed
        if (other := own.setdefault(run.seed, run)) is not run:
            raise _unclear(f'{other.place} and {run.place} would both be seed {run.seed} of "{name}"', run)
    return [run for own in arms.values() for run in own.values()]


def _compiled(pattern: str) -> re.Pattern[str]:
    def part(found: re.Match[str]) -> str:
        if found[1]:
            return rf"(?P<{found[1]}>\d+)" if found[1] == "seed" else f"(?P<{found[1]}>[^/]+?)"
        return {"**/": "(?:.*/)?", "*": "[^/]*?"}.get(found[0]) or re.escape(found[0])

    bare = re.sub(r"^\./|/$|\.(csv|tsv|npz)$|/events\.out[^/]*$", "", pattern)
    try:
        return re.compile(re.sub(r"\{(\w+)\}|\*\*/|.", part, bare) + r"(?:\.monitor)?(?![^/])")
    except re.error:
        raise InputError(f"--pattern {pattern}: each {{name}} must be a word, and stand only once") from None


def _by_pattern(
    logs: Sequence[Log], pattern: re.Pattern[str], request: Request
) -> tuple[list[LoggedRun], list[str]]:
    runs, left = dict[tuple[str, str], LoggedRun](), list[str]()
    for log in sorted(logs, key=lambda log: not log.found(request.metric)):
        if found := pattern.match(log.path):
            runs.setdefault((found[0], log.part), LoggedRun(found[0], [])).logs.append(log)
        elif log.found(request.metric):
            left.append(log.place)
    if not any(log.found(request.metric) for run in runs.values() for log in run.logs):
        raise InputError(f"--pattern {request.pattern} fits the beginning of no path, such as {left[0]}")
    return list(runs.values()), left


def _by_paths(logs: Sequence[Log], metric: str) -> tuple[list[LoggedRun], list[str]]:
    """Logs with the metric make runs. So do those named alike, whose runs failed before they logged it."""
    paths = ["/".join(filter(None, _ROLE.sub("", log.path).split("/"))) for log in logs]
    measuring = {path for path, log in zip(paths, logs, strict=True) if log.found(metric)}
    shapes = {re.sub(r"\d+", "0", path) for path in measuring}
    owners = {path for path in paths if re.sub(r"\d+", "0", path) in shapes}
    below = Counter(folder for path in owners for folder in _folders(path))
    for path in sorted(owners):  # Such as `seed1/PPO_1` beside `seed1/progress.csv`.
        if any(folder in owners and below[folder] == 2 for folder in _folders(path)[:-1]):
            owners.remove(path)
    below = Counter(folder for path in owners for folder in _folders(path))
    homes = {folder: path for path in owners for folder in _folders(path) if below[folder] == 1}
    runs, left = dict[tuple[str, str], LoggedRun](), list[str]()
    for path, log in sorted(
        zip(paths, logs, strict=True), key=lambda each: (not each[1].part, not each[1].curves)
    ):
        home = (
            path if path in owners else next((homes[each] for each in _folders(path) if each in homes), None)
        )
        shared = (
            [run for key, run in runs.items() if key[0] == home] if not log.curves and not log.part else []
        )
        if home is not None and not shared:
            shared = [runs.setdefault((home, log.part), LoggedRun(home, []))]
        elif not shared and log.source.kind == "mlflow":
            shared = [runs.setdefault((path, log.part), LoggedRun(path, []))]
        for run in shared:
            run.logs.append(log)
        left += [log.place] * bool(log.curves and not shared)
    return list(runs.values()), left


def _folders(path: str) -> list[str]:
    """`a` and `a/b`, for `a/b`."""
    return [path[: found.end()] for found in re.finditer("[^/]+", path)]


def _logged_value(run: LoggedRun, key: re.Pattern[str], kind: type) -> Any:
    values = (run.settings[name] for name in sorted(run.settings, key=len) if key.fullmatch(name))
    fitting: list[Any] = [each for each in values if type(each) is kind]
    return next((each for each in fitting if kind is str or 0 <= each < 2**63), None)


def _seeds_from_names(runs: list[LoggedRun], needed: bool, sure: bool) -> None:
    """Takes the seeds, or the numbers that only count runs, out of the names. Unless `sure`, none may be."""
    random_names = {found[1] for run in runs if (found := _RANDOM_NAME.fullmatch(run.name)) and run.settings}
    for run in runs if len(random_names) > 0.9 * len(runs) and len(runs) > 1 else ():
        run.name = ""
    spans: Sequence[re.Match[str] | None] = []
    for pattern in _SEEDS:
        if not spans and all(named := [pattern.search(run.name) for run in runs]):
            spans = named
    if not spans:
        columns = zip(*([*_NUMBER.finditer(run.name)][::-1] for run in runs), strict=False)
        varying = [column for column in columns if len({each[0] for each in column}) > 1]
        same = [
            c for c in varying if all(int(each[0]) == run.seed for each, run in zip(c, runs, strict=True))
        ]
        counting = [column for column in varying if _look_like_seeds([int(each[0]) for each in column])]
        if needed and varying and len(counting) != 1:
            if not sure:
                return
            raise _unclear(f"it is unclear which number in {runs[0].place}, if any, is its seed", runs[0])
        spans = next(iter(same or counting), [])
    for run, span in zip(runs, spans, strict=False):
        assert span
        run.seed = int(span[span.lastindex or 0]) if needed else run.seed
        run.name = _COUNTER.sub(r"\1", run.name[: span.start()] + run.name[span.end() :])


def _look_like_seeds(numbers: list[int]) -> bool:
    """Whether they run on as seeds do, with a few missing, and unlike sizes such as 16, 32 and 64."""
    steps = sorted({*numbers})
    return 2 * sum(b - a == 1 for a, b in pairwise(steps)) >= len(steps) - 1


def _label(runs: list[LoggedRun], keys: list[str] | None, logged: bool, guessed: bool) -> str:
    """Labels the runs by their names, and by the `keys` or any settings that differ. Says what it used."""
    for run in runs if guessed else ():
        if (pairs := _PAIR.findall(run.name)) and not _tidy(_PAIR.sub("", run.name)):
            run.settings, run.name = {key: setting(value) for key, value in pairs} | run.settings, ""
    known = list(dict.fromkeys(key for run in runs for key in run.settings))
    for key in {*(keys or ())} - {*known}:
        raise InputError(f'--by: no run logged the setting "{key}"{suggestion(key, known)}')
    columns = {key: [run.settings.get(key) for run in runs] for key in (known if keys is None else keys)}
    columns = {key: values for key, values in columns.items() if keys or _may_make_arms(key, values)}
    tasks = [run.task for run in runs] if all(run.task for run in runs) else [None] * len(runs)
    names, seeds = _names(runs), [run.seed for run in runs]
    arms, used = _split([*zip(tasks, names, strict=True)], columns)
    if len({*arms}) == len(runs) and columns and (logged or not guessed):
        nameless, enough = _split([*tasks], columns)  # Names that are all different may say nothing.
        if len({*zip(nameless, seeds, strict=True)}) == len(runs) or (keys and not logged):
            arms, used, names = nameless, enough, [""] * len(runs)
    if guessed and len({*arms}) == len(runs) > 1 and (len({*seeds}) > 1 or (None in seeds and not used)):
        since = f", since they differ in {', '.join(used)}" * bool(used)
        raise _unclear(f"each run would be an arm of its own{since}", runs[0])
    only = _tidy(runs[0].name).replace("/", " ") * (len({run.name for run in runs}) == 1)
    for run, task, name in zip(runs, tasks, names, strict=True):
        run.task, run.labels = task, {"task": task} if task and len({*tasks}) > 1 else {}
        if any(names) or not used:
            run.labels["arm"] = name or only or "default"
        run.labels |= {f"agent.{key}": _text(run.settings.get(key)) for key in used}
    return " and ".join(["the names"] * any(names) + [f'the setting "{key}"' for key in used])


def _split(arms: list[Hashable], columns: dict[str, list[Any]]) -> tuple[list[Hashable], list[str]]:
    """Those arms, divided by each setting in turn that divides them further; and those settings."""
    used: list[str] = []
    for key, values in columns.items():
        if len({*(finer := [*zip(arms, values, strict=True)])}) > len({*arms}):
            arms, used = [*finer], [*used, key]
    return arms, used


def _names(runs: list[LoggedRun]) -> list[str]:
    """The runs' names, without the folders that tell no runs apart."""
    parts = [[each for each in map(_tidy, run.name.split("/")) if each] for run in runs]
    if len({*map(len, parts)}) > 1:
        return [" ".join(each) for each in parts]
    names = [""] * len(runs)
    for column in zip(*parts, strict=True):
        longer = [f"{name} {each}".strip() for name, each in zip(names, column, strict=True)]
        names = longer if len({*longer}) > len({*names}) else names
    return names


def _may_make_arms(key: str, values: list[Any]) -> bool:
    """False for bookkeeping, and for text that differs in every run, such as a path or an id."""
    own = len(values) > 2 and len({*values}) == len(values) and all(isinstance(each, str) for each in values)
    return not (own or _BOOKKEEPING.search(key) or _TASK_KEY.fullmatch(key))


def _tidy(name: str) -> str:
    return re.sub(r"([_,-])[_,-]+", r"\1", "".join(filter(str.isprintable, name))).strip("_,-./ ")


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else "null" if value is None else str(value).lower()
    return "".join(filter(str.isprintable, text))


def _natural_order(text: str) -> list[Any]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", text))]


def _unclear(problem: str, run: LoggedRun) -> InputError:
    return InputError(
        f"{problem}. Say how paths such as {run.logs[0].path or '.'} are made up, as in "
        "--pattern '{arm}/*_{seed}'; or name the settings that make an arm with --by; or use --skip"
    )
