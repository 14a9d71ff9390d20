"""Collects MuJoCo's warnings of unstable simulations, which it would only log to a file."""

import logging

import mujoco

reports: list[str] = []
"""Whoever steps a simulation looks here afterwards, and clears it."""


def listen() -> None:
    mujoco.set_mju_user_warning(_on_warning)


def _on_warning(message: str) -> None:
    if "unstable" in message:
        reports.append(message)
    elif "settotalmass" not in message:  # Newer MuJoCos deprecate this, in a model that Gymnasium ships.
        logging.getLogger(__name__).warning("MuJoCo: %s", message)
