"""The typed replies, and the tables that each shows as."""

from calibrant.client.results.figures import Figures, Interval
from calibrant.client.results.reports import Angles, Comparison, Report
from calibrant.client.results.resources import Costs, Counts, Head, Hierarchy
from calibrant.client.results.shift import Estimate, Line, Timeline
from calibrant.client.results.stored import (
    AuditEntry,
    Dataset,
    Live,
    Method,
    ModelInfo,
    ModelSummary,
)
from calibrant.client.results.versions import Fit, Metrics, Version

__all__ = [
    "Angles",
    "AuditEntry",
    "Comparison",
    "Costs",
    "Counts",
    "Dataset",
    "Estimate",
    "Figures",
    "Fit",
    "Head",
    "Hierarchy",
    "Interval",
    "Line",
    "Live",
    "Method",
    "Metrics",
    "ModelInfo",
    "ModelSummary",
    "Report",
    "Timeline",
    "Version",
]
