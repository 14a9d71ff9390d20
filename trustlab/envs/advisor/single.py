"""The advisor task as an ordinary Gymnasium environment."""

from trustlab.papers.advisor.task.single import AdvisorEnv

__all__ = ["AdvisorEnv"]
