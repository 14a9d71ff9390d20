"""The optional packages, and what to tell someone who lacks one."""

from importlib.util import find_spec

from trustlab.errors import InputError

EXTRAS = {
    "dashboard": ("optuna_dashboard", "optuna-dashboard>=0.19"),
    "digits": ("mlxtend", "mlxtend>=0.23"),
    "metaworld": ("metaworld", "metaworld>=3.1.2,<4"),
    "models": ("transformers", "transformers>=5,<6"),
    "postgres": ("psycopg", "psycopg[binary]>=3.2"),
    "video": ("imageio_ffmpeg", "imageio-ffmpeg>=0.5", "pygame-ce>=2.5"),
    "tensorboard": ("tensorboard", "tensorboard>=2.18"),
}
"""Each extra's module and requirements. Naming those works wherever trustlab was installed from."""


def missing_extra(extra: str, purpose: str) -> str | None:
    """A sentence with the command to install it, unless it is there."""
    module, *requirements = EXTRAS[extra]
    quoted = " ".join(f'"{each}"' for each in requirements)
    return None if find_spec(module) else f'{purpose} needs the extra "{extra}": pip install {quoted}'


def require(extra: str, purpose: str) -> None:
    if message := missing_extra(extra, purpose):
        raise InputError(message)
