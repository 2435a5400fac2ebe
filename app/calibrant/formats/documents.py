"""Small JSON documents, as Python values."""

import json
from collections import Counter
from typing import Any

from calibrant import limits
from calibrant.errors import InputError, TooLargeError
from calibrant.formats.source import Source


def read_json(source: Source) -> Any:
    """A document of bounded size and depth, with no repeated key. NaN and Infinity are floats."""
    source.expect("json")
    with source.text(limits.TABLE_BYTES) as text:
        return parse_json(text.read(), source.name)


def parse_json(text: str, subject: str) -> Any:
    commas, lists, objects, keys = map(text.count, ",[{:")
    limits.within(commas + lists + objects, limits.TABLE_CELLS, "values", subject, "Send fewer.")
    most = max(lists + objects, keys - 3 * objects)
    limits.within(most, limits.TABLE_CONTAINERS, "lists, objects or keys", subject, "Send a CSV.")
    try:
        # The parser lets other threads run only while it is in a function written in Python.
        hooks: Any = {"parse_int": lambda n: int(n), "parse_float": lambda n: float(n)}
        document = json.loads(text, object_pairs_hook=_without_repeats, **hooks)
        depth = _depth(document)
        if "\\ud" in text or "\\uD" in text:  # Half a surrogate pair cannot be stored or shown.
            json.dumps(document, ensure_ascii=False).encode()
    except RecursionError:
        raise too_deep(subject) from None
    except ValueError as error:
        raise invalid_json(subject, error) from None
    if depth > limits.JSON_DEPTH:
        raise too_deep(subject)
    return document


def too_deep(subject: str) -> TooLargeError:
    cause = f"The JSON in {subject} is nested too deeply; the limit is {limits.JSON_DEPTH} levels."
    return TooLargeError("too_large", cause, "Flatten it.")


def invalid_json(subject: str, error: Exception | str) -> InputError:
    return InputError(
        code="invalid_json",
        cause=f"Could not read {subject} as JSON: {str(error).rstrip('.')}.",
        remedy="Correct the JSON, or send a file in another format as the form field `file`.",
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:80]!r} appears twice in one object")
    return found


def _depth(document: Any) -> int:
    depth, level = 0, [document]
    while level := [value for value in level if isinstance(value, list | dict)]:
        depth += 1
        level = [inner for v in level for inner in (v.values() if isinstance(v, dict) else v)]
    return depth
