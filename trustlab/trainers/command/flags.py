"""Settings as the words that each kind of parser expects."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

Style = Callable[[str, Any], list[str]]
"""From a setting's name and value to its words."""

Declared = Mapping[str, tuple[str, dict[str, str]]]
"""For each option of an argparse parser, without its dashes: its spelling, and its keywords as source."""


def text(value: Any) -> str:
    """YAML reads 1e5 as a float, which a parser of whole numbers would refuse."""
    if isinstance(value, float) and value.is_integer() and 1000 <= abs(value) < 1e15:
        return str(int(value))
    return value if isinstance(value, str) else json.dumps(value)


def argparse(declared: Declared, name: str, value: Any) -> list[str]:
    """Where the parser's source doesn't say otherwise, a boolean is a switch and a list is several words."""
    plain = name.replace("-", "_")
    flag, keywords = declared.get(plain, (f"--{name}", None))
    action = (keywords or {}).get("action", "")
    if value is None:
        return []
    if isinstance(value, bool):
        if keywords is not None and action in ("", "'store'"):
            return [f"{flag}={'' if keywords.get('type') == 'bool' and not value else value}"]
        if not value and action.endswith("BooleanOptionalAction"):
            return [f"--no-{flag[2:]}"]
        opposite = declared.get(f"no_{plain}")
        return ([] if opposite and not keywords else [flag]) if value else [opposite[0]] if opposite else []
    if isinstance(value, list) and action == "'append'":
        return [f"{flag}={text(each)}" for each in value]
    if isinstance(value, list) and (keywords is None or "nargs" in keywords):
        return [flag, *map(text, value)]
    return [f"{flag}={text(value)}"]


def tyro(name: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        group, dot, last = name.rpartition(".")
        return [f"--{group}{dot}{'' if value else 'no-'}{last}"]
    if isinstance(value, list):
        return [
            f"--{name}",
            *(
                "None" if each is None else str(each) if isinstance(each, bool) else text(each)
                for each in value
            ),
        ]
    return [f"--{name}={'None' if value is None else text(value)}"]


def hydra(name: str, value: Any) -> list[str]:
    return [f"{name}={_hydra_value(value)}"]


def _hydra_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_hydra_value, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_hydra_value(each)}" for key, each in value.items()) + "}"
    if not isinstance(value, str) or re.fullmatch(
        r"(?!(true|false|null|inf|nan)$)[a-z_/][\w./-]*", value, re.I | re.A
    ):
        return text(value)
    return "'" + re.sub(r"(\\*)('|\Z)", lambda found: 2 * found[1] + "\\'" * bool(found[2]), value) + "'"


WANDB: dict[str, Style] = {
    "${args}": lambda name, value: [f"--{name}={value}"],
    "${args_no_equals}": lambda name, value: [f"--{name}", str(value)],
    "${args_no_hyphens}": lambda name, value: [f"{name}={value}"],
    "${args_append_hydra}": lambda name, value: [f"+{name}={value}"],
    "${args_override_hydra}": lambda name, value: [f"++{name}={value}"],
    "${args_no_boolean_flags}": lambda name, value: (
        [f"--{name}"] * value if isinstance(value, bool) else [f"--{name}={value}"]
    ),
}
"""W&B's macros, which write values as Python prints them."""


def style(name: str, sources: Iterable[Path]) -> Style:
    """`sources` are the program's local Python files, which say what `auto` means."""
    uses, declared = _read(tuple(path.read_bytes() for path in sources))
    chosen = uses if name == "auto" else name
    styles: dict[str, Style] = {"argparse": partial(argparse, declared), "tyro": tyro, "hydra": hydra}
    return styles.get(chosen, lambda name, value: [])


@lru_cache(maxsize=16)
def _read(sources: tuple[bytes, ...]) -> tuple[str, Declared]:
    uses, declared = "argparse", dict[str, tuple[str, dict[str, str]]]()
    for source in sources:
        with suppress(SyntaxError):  # It may be written for another Python.
            nodes = list(ast.walk(ast.parse(source)))
            imported = {
                alias.asname or alias.name: f"{node.module}.{alias.name}"
                for node in nodes
                if isinstance(node, ast.ImportFrom)
                for alias in node.names
            }
            for call in (node for node in nodes if isinstance(node, ast.Call)):
                called = imported.get(written := ast.unparse(call.func), written)
                uses = {"hydra.main": "hydra", "tyro.cli": "tyro"}.get(called, uses)
                if called.endswith(".add_argument"):
                    keywords = {str(each.arg): ast.unparse(each.value) for each in call.keywords}
                    flags = [str(each.value) for each in call.args if isinstance(each, ast.Constant)]
                    declared |= {
                        f.lstrip("-").replace("-", "_"): (f, keywords) for f in flags if f.startswith("-")
                    }
    return uses, declared
