"""Reward repair as a Gymnasium wrapper."""

from trustlab.papers.mtr.trust.wrapper import RepairRewards

__all__ = ["RepairRewards"]
