"""What a program logs to W&B or MLflow is also noted in the file that TRUSTLAB_LOGGED names.

Their own files are private, and are written too late to prune by. W&B is kept offline.
"""

from __future__ import annotations

from . import after, after_import, processes
from .processes import note

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


def _numbers(values: Any) -> Iterator[tuple[str, Any]]:
    """Those items that are numbers, or mappings of them."""
    for name, value in values.items():
        if isinstance(value, (str, bytes)) or str(name).startswith("_"):
            continue
        if hasattr(value, "items"):
            yield str(name), dict(_numbers(value))
            continue
        try:
            yield str(name), float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError, OverflowError):
            continue


def _hook_wandb(wandb: Any) -> None:
    init = wandb.init

    def offline(*arguments: Any, **keywords: Any) -> Any:
        run = init(*arguments, **{**keywords, "mode": "offline"})
        object.__setattr__(run.summary, "_trustlab_run", run.id)
        return run

    def logged(run: Any, data: Any, step: Any = None, commit: Any = None, *_: Any, **__: Any) -> None:
        step, commit = None if step is None else int(step), None if commit is None else bool(commit)
        note("wandb", run.id, "log", dict(_numbers(data)), step, commit)

    def defined(
        run: Any,
        name: str,
        step_metric: Any = None,
        step_sync: Any = None,
        hidden: Any = None,
        summary: str | None = None,
        *_: Any,
        overwrite: Any = None,
        **__: Any,
    ) -> None:
        axis, rules = getattr(step_metric, "name", step_metric), summary.lower().split(",") if summary else []
        note("wandb", run.id, "define", name, axis, rules, bool(overwrite))

    def summarised(summary: Any, d: Any) -> None:
        while "_parent" in vars(summary):
            summary, d = summary._parent, {summary._parent_key: d}
        note("wandb", vars(summary).get("_trustlab_run", ""), "summarise", dict(_numbers(d)))

    wandb.init, wandb.login = offline, lambda *_, **__: True
    after(wandb.sdk.wandb_run.Run, "log", logged)
    after(wandb.sdk.wandb_run.Run, "define_metric", defined)
    after(wandb.sdk.wandb_summary.SummaryDict, "update", summarised)


def _hook_mlflow(mlflow: Any) -> None:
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
        note("mlflow", run_id, dict(_numbers({key: value})), int(step or 0))

    def batch(client: Any, run_id: str, metrics: Any = (), *_: Any, **__: Any) -> None:
        for each in metrics:
            metric(client, run_id, each.key, each.value, step=each.step)

    after(mlflow.MlflowClient, "log_metric", metric)
    after(mlflow.MlflowClient, "log_batch", batch)


def install() -> None:
    after_import("wandb", _hook_wandb)
    after_import("mlflow", _hook_mlflow)
    processes.install()
