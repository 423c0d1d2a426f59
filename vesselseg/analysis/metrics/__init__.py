"""Scores of predicted masks against their references."""

from vesselseg.analysis.metrics.scores import score_pair

__all__ = ["score_pair"]
