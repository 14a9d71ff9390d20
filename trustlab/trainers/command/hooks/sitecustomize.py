"""Runs at the start of a swept Python program, in its own environment: so it needs nothing but Python.

If the program imports `wandb` or `mlflow`, what it logs there is also noted in the file that TRUSTLAB_LOGGED
names, and W&B is kept offline. Their own files are private, and are written too late to prune by.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any


def _numbers(values: Any, prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in values.items():
        if hasattr(value, "items"):
            yield from _numbers(value, f"{prefix}{name}/")
        elif not isinstance(value, (str, bytes)) and not str(name).startswith("_"):
            try:
                yield f"{prefix}{name}", float(value.item() if hasattr(value, "item") else value)
            except (TypeError, ValueError, RuntimeError):
                continue


def _note(values: Any, step: int | None) -> None:
    import json

    with open(os.environ["TRUSTLAB_LOGGED"], "a") as file:  # noqa: PTH123
        file.write(json.dumps([dict(_numbers(values)), None if step is None else int(step)]) + "\n")


def _after(owner: Any, name: str, listener: Callable[..., None]) -> None:
    """Has `listener` called with the arguments of each call of that method that succeeds."""
    import functools

    method = getattr(owner, name)

    @functools.wraps(method)
    def heard(*arguments: Any, **keywords: Any) -> Any:
        result = method(*arguments, **keywords)
        listener(*arguments, **keywords)
        return result

    setattr(owner, name, heard)


def _hook_wandb(wandb: Any) -> None:
    init, summary = wandb.init, wandb.sdk.wandb_summary.SummaryDict

    def offline(*arguments: Any, **keywords: Any) -> Any:
        return init(*arguments, **{**keywords, "mode": "offline"})

    def logged(run: Any, data: Any, step: int | None = None, *_: Any, **__: Any) -> None:
        _note(data, step)

    wandb.init, wandb.login = offline, lambda *_, **__: True
    _after(wandb.sdk.wandb_run.Run, "log", logged)
    _after(summary, "__setitem__", lambda _, key, value: _note({key: value}, None))
    _after(summary, "update", lambda _, d: _note(d, None))


def _hook_mlflow(mlflow: Any) -> None:
    counts: dict[str, int] = {}

    def metric(
        _: Any,
        run_id: str,
        key: str,
        value: float,
        timestamp: Any = None,
        step: Any = None,
        *__: Any,
        **___: Any,
    ) -> None:
        counts[key] = step or counts.get(key, -1) + 1  # MLflow makes 0 of a step that is left out.
        _note({key: value}, counts[key])

    def batch(client: Any, run_id: str, metrics: Any = (), *_: Any, **__: Any) -> None:
        for each in metrics:
            metric(client, run_id, each.key, each.value, step=each.step)

    _after(mlflow.MlflowClient, "log_metric", metric)
    _after(mlflow.MlflowClient, "log_batch", batch)


class _Finder:
    """Finds nothing itself, but has each library hooked once it is imported."""

    def __init__(self) -> None:
        self._hooks = {"wandb": _hook_wandb, "mlflow": _hook_mlflow}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._hooks:
            return None
        found = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, found), None)
        if spec and spec.origin:  # Not a folder of logs that has the library's name.
            hook = self._hooks[name]
            _after(
                spec.loader, "exec_module", lambda module: hook(module) if module.__name__ == name else None
            )
        return spec


if __name__ == "sitecustomize":
    if "TRUSTLAB_LOGGED" in os.environ:
        sys.meta_path.insert(0, _Finder())
    # The environment's own sitecustomize, which this one has shadowed, runs too.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]  # noqa: PTH120
    _this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = _this
