"""The former place of these."""

from harness.reports.figures import cost_order, costliest_first, in_dollars, superlative

__all__ = ["cost_order", "costliest_first", "in_dollars", "superlative"]
