from trustlab.papers.mtr.tables import PUBLISHED  # noqa: F401  # FORWARD
