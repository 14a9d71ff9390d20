"""The private names of Ray's that a sweep relies on. `pyproject.toml` holds Ray to a version with them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module, metadata
from typing import Any

from trustlab.errors import SweepError


def lean(verbose: bool) -> AbstractContextManager[None]:
    """While this holds, Ray starts on loopback and without the daemons that one machine doesn't need.

    No public setting does it: the API server asks cloud metadata addresses which cloud this is, whatever
    it is told. Each daemon also costs a second or more to start.
    """
    daemons = ("api_server", "monitor") if verbose else ("api_server", "monitor", "log_monitor")
    return _changed(
        *(("ray._private.node", f"Node.start_{daemon}", _nothing) for daemon in daemons),
        # The node's agent then loads none of the dashboard's modules.
        ("ray._private.utils", "get_dashboard_dependency_error", ImportError),
        ("ray._private.ray_constants", "ENABLE_RAY_CLUSTER", False),
    )


def plain_workers() -> AbstractContextManager[None]:
    """Tune passes variables on in a runtime environment, for which no waiting worker will do."""
    cache = "ray.tune.execution.class_cache"
    return _changed((cache, "DEFAULT_ENV_VARS", {}), (cache, "ENV_VARS_TO_PROPAGATE", set()))


def uncounted_callbacks() -> AbstractContextManager[None]:
    """Even with its usage statistics off, Tune would spend seconds importing MLflow and W&B for them."""
    return _changed(("ray.air._internal.usage", "tag_callbacks", _nothing))


def forget_token() -> None:
    """Ray reads its token once for a process, which may run sweeps on several clusters."""
    loader, _ = _find("ray._raylet", "AuthenticationTokenLoader.instance")
    loader.instance().reset_cache()


@contextmanager
def _changed(*changes: tuple[str, str, Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for module, path, value in changes:
            owner, name = _find(module, path)
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def _nothing(*arguments: Any, **keywords: Any) -> None:
    pass


def _find(module: str, path: str) -> tuple[Any, str]:
    *owners, name = path.split(".")
    try:
        found: Any = import_module(module)
        for owner in owners:
            found = getattr(found, owner)
        getattr(found, name)
    except (ImportError, AttributeError):
        raise SweepError(
            f"Ray {metadata.version('ray')} lacks {module}.{path}, which trustlab relies on: "
            "install the Ray that trustlab requires"
        ) from None
    return found, name
