"""Whether a data frame's columns or rows have names. Imports no library of frames or arrays."""

from typing import Any


def is_frame(value: object) -> bool:
    """A table of pandas, Polars or Arrow."""
    return hasattr(value, "columns")


def has_headings(value: Any) -> bool:
    """A table whose columns have names. One whose columns pandas numbered is only an array."""
    return is_frame(value) and not is_numbered(value.columns)


def is_numbered(index: Any) -> bool:
    """Whether pandas made up these rows' or columns' names, so they say nothing of the classes."""
    return type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)


def keyed(value: Any) -> Any:
    """A pandas series by its index: `value_counts()` is not in class order."""
    is_series = hasattr(value, "to_dict") and getattr(value, "ndim", None) == 1
    if is_series and not is_numbered(value.index):
        return {str(name): entry for name, entry in value.to_dict().items()}
    return value
