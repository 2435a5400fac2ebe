"""The typed replies, and the tables that each shows as."""

from calibrant.client.results.figures import Figures, Interval
from calibrant.client.results.reports import Angles, Comparison, Report
from calibrant.client.results.shift import Estimate, Line, Timeline
from calibrant.client.results.stored import Dataset, Live, Method, ModelInfo, ModelSummary
from calibrant.client.results.versions import Fit, Metrics, Version

__all__ = [
    "Angles",
    "Comparison",
    "Dataset",
    "Estimate",
    "Figures",
    "Fit",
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
