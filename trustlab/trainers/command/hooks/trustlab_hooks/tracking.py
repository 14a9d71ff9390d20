"""What a program logs to W&B or MLflow is also noted in the file that TRUSTLAB_LOGGED names.

Their own files are private, and are written too late to prune by. W&B is kept offline.
"""

from __future__ import annotations

import os

from . import after, after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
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


def _hook_wandb(wandb: Any) -> None:
    init, summary = wandb.init, wandb.sdk.wandb_summary.SummaryDict

    def offline(*arguments: Any, **keywords: Any) -> Any:
        return init(*arguments, **{**keywords, "mode": "offline"})

    def logged(run: Any, data: Any, step: int | None = None, *_: Any, **__: Any) -> None:
        _note(data, step)

    wandb.init, wandb.login = offline, lambda *_, **__: True
    after(wandb.sdk.wandb_run.Run, "log", logged)
    after(summary, "__setitem__", lambda _, key, value: _note({key: value}, None))
    after(summary, "update", lambda _, d: _note(d, None))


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

    after(mlflow.MlflowClient, "log_metric", metric)
    after(mlflow.MlflowClient, "log_batch", batch)


def install() -> None:
    after_import("wandb", _hook_wandb)
    after_import("mlflow", _hook_mlflow)
