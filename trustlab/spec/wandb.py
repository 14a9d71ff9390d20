"""A Weights & Biases sweep file as a spec."""

import math
import os
import random
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product, takewhile
from typing import Any

from trustlab import secrets
from trustlab.errors import Notice
from trustlab.spec.document import Document, Key, selectors, validate
from trustlab.spec.ranges import Range
from trustlab.spec.search import Search
from trustlab.wording import shown, suggestion

MAX_VALUES = 10_000
SAMPLERS = {"grid": "grid", "random": "random", "bayes": "tpe"}
MAX_DRAWN_SEEDS, BRACKETS = 10, 4

_KEYS = ("program", "command", "method", "metric", "parameters", "run_cap", "early_terminate")
_UNUSED = ("project", "entity")
_ARGUMENTS = re.compile(
    r"\$\{args(_(no_(hyphens|equals|boolean_flags)|json(_file)?|(append|override)_hydra))?\}"
)
_BOUNDS, _MOMENTS = ("min", "max"), ("mu", "sigma")
DISTRIBUTIONS = {
    "constant": ("value",),
    "categorical": ("values",),
    "categorical_w_probabilities": ("values", "probabilities"),
    "int_uniform": _BOUNDS,
    "inv_log_uniform": _BOUNDS,
    "inv_log_uniform_values": _BOUNDS,
    **{
        f"{prefix}{name}": (*keys, *step)
        for name, keys in (
            *((each, _BOUNDS) for each in ("uniform", "log_uniform", "log_uniform_values")),
            *((each, _MOMENTS) for each in ("normal", "log_normal")),
            ("beta", ("a", "b")),
        )
        for prefix, step in (("", ()), ("q_", ("q",)))
    },
}
"""The keys of each distribution."""
_DEFAULTS = {"mu": 0, "sigma": 1, "q": 1, "a": 1, "b": 1}


def is_sweep_file(value: dict[str, Any]) -> bool:
    return "agent" not in value and not value.keys().isdisjoint(("program", "parameters", "method"))


def convert(file: Document) -> tuple[Document, list[str]]:
    """The spec, and a sentence for each thing that it does otherwise than W&B would."""
    conversion = _Conversion(file)
    return Document(conversion.spec, conversion.places), conversion.remarks


def as_spec(file: Document) -> Document:
    spec, remarks = convert(file)
    lines = [f"{file.place(())} is read as a W&B sweep file.", *(f"- {remark}" for remark in remarks)]
    warnings.warn("\n".join(lines), Notice, stacklevel=1)
    return spec


@dataclass(frozen=True)
class Parameter:
    path: tuple[str, ...]
    """Its name, after those of the parameters that it is nested in."""
    range: dict[str, Any]
    """As a study's `search` writes it."""
    place: str
    spacing: tuple[float, float, float] | None = None
    """The `min`, `max` and `q` of a `q_uniform`."""

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def choices(self) -> list[Any] | None:
        return self.range.get("choices")

    @property
    def swept(self) -> bool:
        return self.choices is None or len(self.choices) > 1

    def middle(self) -> Any:
        bounds = Range.model_validate(self.range)
        if bounds.choices:
            return bounds.choices[(len(bounds.choices) - 1) // 2]
        assert bounds.low is not None and bounds.high is not None
        value = (
            math.sqrt(bounds.low) * math.sqrt(bounds.high) if bounds.log else (bounds.low + bounds.high) / 2
        )
        return (
            bounds.nearest(value) if bounds.round else round(value) if bounds.int else float(f"{value:.6g}")
        )

    def values(self) -> Sequence[Any] | None:
        """Those that a grid has. For `q_uniform`, W&B counts from `min` and stops before `max`."""
        if self.spacing and not self.choices:
            low, high, step = self.spacing
            count = min(math.ceil((high - low) / step), MAX_VALUES)
            return [round(low + index * step, 12) for index in range(count)]
        if self.range.get("int"):
            low, high = int(self.range["low"]), int(self.range["high"])
            return range(low, min(high, low + MAX_VALUES) + 1)
        return self.choices

    def draw(self, rng: random.Random) -> Any:
        bounds = Range.model_validate(self.range)
        if bounds.choices:
            return rng.choices(bounds.choices, bounds.weights)[0]
        assert bounds.low is not None and bounds.high is not None
        if bounds.int:
            return rng.randint(int(bounds.low), int(bounds.high))
        low, high = (math.log(end) if bounds.log else end for end in (bounds.low, bounds.high))
        if bounds.normal:
            value = min(max(rng.gauss(*bounds.normal), low), high)
        else:
            value = low + (high - low) * (rng.betavariate(*bounds.beta) if bounds.beta else rng.random())
        value = math.exp(value) if bounds.log else value
        return bounds.nearest(value) if bounds.round else float(f"{value:.12g}")


class _Conversion:
    def __init__(self, file: Document) -> None:
        _refuse_unknown(file, (*_KEYS, *_UNUSED, "name", "description"), "")
        self.file, self.remarks = file, list[str]()
        self.spec = {
            key: file.value[key] for key in ("name", "description") if file.value.get(key) is not None
        }
        self.places: dict[Key, str] = {(): file.place(()), ("name",): file.place(("name",))}
        self.places |= {
            ("agent", "command"): file.place(("command",)),
            ("search", "budget"): file.place(("run_cap",)),
        }
        self.spec["eval"] = {"final_stretch": False}  # W&B goes by a run's summary.
        self.script: dict[str, Any] = {}
        self.agent = self.spec["agent"] = {"command": self._command()}
        parameters = list(_parameters(file["parameters"], ())) if file.value.get("parameters") else []
        varied = self._set_defaults(self._take_seeds(parameters))
        self._metric()
        self._vary(varied)
        self.agent["script"] = self.script
        if unused := [key for key in _UNUSED if key in file.value]:
            self.remarks.append(f"Nothing goes to W&B, so there is no use for {' and '.join(unused)}.")

    def _command(self) -> list[str]:
        program = self.file.value.get("program")
        written = self.file.value.get("command") or ["${interpreter}", "${program}", "${args}"]
        if not isinstance(written, list) or any(isinstance(word, list | dict) for word in written):
            raise self.file.refuse(("command",), '"command" is a list with one word in each item')

        def expand(found: re.Match[str]) -> str:
            known = {"interpreter": "python", "program": program, "env": "env"}
            if found[1].startswith("envvar:") and found[1][7:] not in os.environ:
                raise self.file.refuse(("command",), f"the command needs the variable {found[1][7:]}: set it")
            if found[1] == "program" and not isinstance(program, str):
                raise self.file.refuse(("program",), '"program" is missing: name the script to run')
            value = secrets.variable(found[1][7:]) if found[1].startswith("envvar:") else known.get(found[1])
            if value is None:
                raise self.file.refuse(
                    ("command",), f'the macro "{found[0]}" is unknown, or is not a whole word'
                )
            return str(value)

        words = [
            word
            if _ARGUMENTS.fullmatch(word)
            else re.sub(r"([{}])", r"\1\1", re.sub(r"\$\{([^}]*)\}", expand, word))
            for word in map(str, written[written[0] == "${env}" and "=" not in str(written[1:2]) :])
        ]
        if not any(map(_ARGUMENTS.fullmatch, words)):
            self.script["flags"] = "none"
        return words

    def _take_seeds(self, parameters: list[Parameter]) -> list[Parameter]:
        """A parameter called seed, or swept and with a name that ends so, is no setting to optimise."""
        seeds = [
            p
            for p in parameters
            if p.name == "seed" or (p.swept and re.search(r"(?<![a-z])(seed|SEED)$|Seed$", p.name))
        ]
        self.script["seed"] = [each.name for each in seeds] or "none"
        if not seeds:
            self.remarks.append(
                "No parameter is a seed, so each setting is run 5 times. To change that: --set seeds=N"
            )
            return parameters
        first = next((each for each in seeds if each.swept), seeds[0])
        values = first.values()
        if values is None or (
            len(values) > MAX_DRAWN_SEEDS
            and first.choices is None
            and self.file.value.get("method") != "grid"
        ):
            values = list(values[:MAX_DRAWN_SEEDS]) if values else list(range(5))
        self.spec["seeds"], self.places["seeds",] = list(values), first.place
        names = " and ".join(f'"{each.name}"' for each in seeds)
        self.remarks.append(
            f"{names} is not optimised: each setting runs on the seeds {shown(list(values))}."
        )
        return [each for each in parameters if each not in seeds]

    def _set_defaults(self, parameters: list[Parameter]) -> dict[str, Parameter]:
        """Sets each, and gives the swept ones by the dotted key that they have here."""
        varied, taken = {}, {each.path[0] for each in parameters} | {"kind", "script", *selectors()}
        keys: dict[str, str] = {}
        for each in parameters:
            name = each.path[0]
            if name not in keys and ("." in name or name in ("kind", "script", *selectors())):
                keys[name] = name.replace(".", "_")
                while keys[name] in taken:
                    keys[name] += "_"
                taken.add(keys[name])
                self.script.setdefault("rename", {})[keys[name]] = name
            path = (keys.get(name, name), *each.path[1:])
            if each.swept:
                varied[".".join(("agent", *path))] = each
            # A program may have no default for what is swept, and a study's defaults must run too.
            if not each.swept or not isinstance(each.middle(), dict):
                inside = self.agent
                for part in path[:-1]:
                    inside = inside.setdefault(part, {})
                inside[path[-1]] = each.middle()
        return varied

    def _metric(self) -> None:
        if not (metric := self.file.value.get("metric")):
            return
        if not isinstance(metric, dict) or not isinstance(metric.get("name"), str):
            raise self.file.refuse(("metric",), '"metric" needs a "name", and may have a "goal"')
        _refuse_unknown(self.file["metric"], ("name", "goal"), "metric.")
        self.spec |= {"metric": metric["name"], "direction": metric.get("goal", "minimize")}
        self.places |= {
            ("metric",): self.file.place(("metric",)),
            ("direction",): self.file.place(("metric", "goal")),
        }

    def _vary(self, varied: dict[str, Parameter]) -> None:
        method, cap = self.file.value.get("method"), self.file.value.get("run_cap")
        if not isinstance(method, str) or method not in SAMPLERS:
            raise self.file.refuse(
                ("method",), f'"method" can\'t be {shown(method)}{suggestion(str(method), SAMPLERS)}'
            )
        ranges: dict[str, Any] = {key: each.range for key, each in varied.items()}
        for key, each in varied.items() if method == "grid" else ():
            if (values := each.values()) is None or "weights" in each.range:
                raise self.file.refuse(
                    ("parameters", each.path[0]), f'a grid needs plain "values" for "{each.name}"'
                )
            ranges[key] = list(values)
        stops_early = self.file.value.get("early_terminate")
        whole = (
            method == "grid"
            and not stops_early
            and not (isinstance(cap, int) and cap < math.prod(map(len, ranges.values())))
        )
        section = "grid" if whole else "search"
        self.places |= {(section, key): each.place for key, each in varied.items()}
        if not varied and (stops_early or cap):
            self.remarks.append("Only one setting is run, so run_cap and early_terminate have nothing to do.")
        if whole or not varied:
            self.spec |= {"grid": ranges} if varied else {}
            return
        if "metric" not in self.spec:
            if method == "bayes" or stops_early:
                what = "early_terminate" if stops_early else "a bayes search"
                raise self.file.refuse(("method",), f'{what} needs a "metric", to compare settings by')
            self._draw(varied, ranges if method == "grid" else None, cap)
            return
        search = self.spec["search"] = {
            "sampler": SAMPLERS[method],
            **({"budget": cap} if cap is not None else {}),
        }
        search |= {
            "pruning": self._hyperband(self.file["early_terminate"]) if stops_early else "none",
            **ranges,
        }
        defaults = Search.model_construct()
        if cap is not None:
            self.remarks.append(f"run_cap counts settings: each of the {cap} is run on every seed.")
        elif method != "grid":
            self.remarks.append(
                f'The search ends after {defaults.budget} settings. Change that with "run_cap".'
            )
        if method == "bayes":
            self.spec["eval"] = {"score": "best"}
            self.remarks.append(
                "bayes is Optuna's TPE, not a Gaussian process. As in W&B, a run is scored by its best value."
            )
        self.remarks.append(
            f"The best {defaults.finalists} settings, and the ranges' middle as defaults, then run on "
            f"{defaults.test_seeds} new seeds."
        )

    def _draw(self, varied: dict[str, Parameter], grid: dict[str, Any] | None, cap: Any) -> None:
        """With nothing to optimise, the settings are arms. A higher cap adds to the same ones."""
        count = Search.model_construct().budget if cap is None else cap
        if not isinstance(count, int) or not 0 < count <= MAX_VALUES:
            raise self.file.refuse(("run_cap",), f'"run_cap" can\'t be {shown(cap)}')
        rng = random.Random(0)
        drawn = (tuple(each.draw(rng) for each in varied.values()) for _ in range(count))
        points = {repr(point): point for point in (islice(product(*grid.values()), count) if grid else drawn)}
        self.spec["arms"] = {
            f"setting-{number}": dict(zip(varied, point, strict=True))
            for number, point in enumerate(points.values(), 1)
        }
        self.remarks.append(
            f"There is no metric, so {len(points)} settings are run as arms. To compare them by one: "
            "--set metric=NAME"
        )

    def _hyperband(self, given: Document) -> dict[str, Any]:
        keys = given.value if isinstance(given.value, dict) else {}
        if keys.get("type") != "hyperband":
            raise given.refuse((), '"early_terminate" needs "type: hyperband"')
        _refuse_unknown(given, ("type", "min_iter", "max_iter", "s", "eta", "strict"), "early_terminate.")
        for key in keys.keys() & {"min_iter", "max_iter", "s", "eta"}:
            if not isinstance(keys[key], int | float) or not (key == "eta") + 1e-9 < keys[key] < 1e9:
                raise given.refuse((key,), f'"early_terminate.{key}" can\'t be {shown(keys[key])}')
        if not (brackets := sorted(set(_brackets(keys)) - {0})):
            raise given.refuse((), 'hyperband needs "min_iter", or else "max_iter" and "s"')
        if {"min_iter", "s"} <= keys.keys():
            unused = "min_iter" if "max_iter" in keys else "s"
            self.remarks.append(f"As in W&B, early_terminate.{unused} has no effect beside the other keys.")
        if keys.get("strict") is False:
            raise given.refuse(("strict",), 'halving here is always strict: remove "early_terminate.strict"')
        eta = keys.get("eta", 3)
        end = math.ceil(brackets[-1] * eta)
        self.spec["train"], self.script["step"] = {"steps": end}, "reports"
        self.remarks.append(
            f"Hyperband is halving: after {', '.join(map(str, brackets))} reports of the metric, "
            f"the best 1 in {eta:g} go on. Those start again, unless they resume from TRUSTLAB_RUN_DIR."
        )
        return {
            "by": "steps",
            "rungs": [math.floor(each / end * 1e12) / 1e12 for each in brackets],
            "keep": 1 / eta,
        }


def _brackets(keys: dict[str, Any]) -> Iterator[int]:
    eta = keys.get("eta", 3)
    if {"max_iter", "s"} <= keys.keys():
        yield from (int(keys["max_iter"] / eta**power) for power in range(1, min(int(keys["s"]), 30) + 1))
    elif "min_iter" in keys:
        rising = (keys["min_iter"] * eta**power for power in range(20 if "max_iter" in keys else BRACKETS))
        yield from map(int, takewhile(lambda each: each <= keys.get("max_iter", 1e9), rising))


def _refuse_unknown(section: Document, known: Collection[str], prefix: str) -> None:
    for key in section.value:
        if key not in known:
            problem = f'"{prefix}{key}" can\'t be honoured here: remove it'
            raise section.refuse(
                (key,), problem + suggestion(key, known, prefix).replace("choose from", "there are")
            )


def _parameters(section: Document, above: tuple[str, ...]) -> Iterator[Parameter]:
    if not isinstance(section.value, dict):
        raise section.refuse((), f'"parameters" should hold names, not {shown(section.value)}')
    for name, keys in section.value.items():
        path, given = (*above, name), section[name]
        if not isinstance(keys, dict):
            raise given.refuse(
                (), f'write "{name}" as {{value: X}}, {{values: [X, Y]}} or {{min: X, max: Y}}'
            )
        if "parameters" in keys:
            _refuse_unknown(given, ("parameters",), f"{name}.")
            yield from _parameters(given["parameters"], path)
        else:
            written = _range(given, ".".join(path))
            validate(Range, Document(written, {(): given.place(())}), f"parameters.{'.'.join(path)}")
            spaced = keys.get("distribution") == "q_uniform"
            spacing = (keys["min"], keys["max"], keys.get("q", 1)) if spaced else None
            yield Parameter(path, written, given.place(()), spacing)


def _range(given: Document, name: str) -> dict[str, Any]:
    keys = _DEFAULTS | given.value
    kind = keys.get("distribution") or _implied_distribution(given.value)
    kind = "categorical_w_probabilities" if kind == "categorical" and "probabilities" in keys else kind
    if not isinstance(kind, str) or kind not in DISTRIBUTIONS:
        raise given.refuse(
            ("distribution",), f"unknown distribution {shown(kind)}{suggestion(str(kind), DISTRIBUTIONS)}"
        )
    _refuse_unknown(given, ("distribution", *DISTRIBUTIONS[kind]), f"{name}.")
    for key in DISTRIBUTIONS[kind]:
        if key not in keys:
            raise given.refuse((), f'"{name}" needs "{key}" for the distribution {kind}')
        listed = key in ("values", "probabilities")
        if key != "value" and not isinstance(keys[key], list if listed else int | float):
            raise given.refuse((key,), f'"{name}.{key}" should be a {"list" if listed else "number"}')
    if "value" in keys or "values" in keys:
        weights = {"weights": keys["probabilities"]} if "probabilities" in keys else {}
        return {"choices": keys["values"] if "values" in keys else [keys["value"]], **weights}
    log = {"log": True} if "log" in kind else {}
    rest = log | (
        {"round": keys["q"]} if kind.startswith("q_") else {"int": True} if kind == "int_uniform" else {}
    )
    if "min" not in keys:
        return (
            {"beta": [keys["a"], keys["b"]]} if "beta" in kind else {"normal": [keys["mu"], keys["sigma"]]}
        ) | rest
    low, high = keys["min"], keys["max"]
    if log and not kind.endswith("_values"):  # These bounds are exponents.
        if max(abs(low), abs(high)) > 700:
            raise given.refuse((), f"{kind} takes exponents as its bounds; did you mean {kind}_values?")
        low, high = (
            (math.exp(-high), math.exp(-low)) if kind.startswith("inv") else (math.exp(low), math.exp(high))
        )
    return {"choices": [low]} if low == high else {"low": low, "high": high} | rest


def _implied_distribution(keys: dict[str, Any]) -> str:
    if "value" in keys or "values" in keys:
        return "constant" if "value" in keys else "categorical"
    return "int_uniform" if all(isinstance(keys.get(end), int) for end in _BOUNDS) else "uniform"
