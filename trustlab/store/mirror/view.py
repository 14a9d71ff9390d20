"""How a sweep's experiment presents itself in the MLflow UI."""

from trustlab.store.sweep import Sweep


def tags(sweep: Sweep) -> dict[str, str]:
    return {"mlflow.experimentKind": "custom_model_development"}
