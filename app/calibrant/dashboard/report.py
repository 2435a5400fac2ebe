"""The dashboard's results page as one HTML file, with its metrics, code and styles inside."""

import json
import re
import secrets
from base64 import b64encode
from collections.abc import Mapping
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from calibrant.dashboard import STATIC

_ENTRY = STATIC / "js/report.js"
_LIBRARIES = ("vendor/d3/d3.min.js", "vendor/plot/plot.umd.min.js")
_STYLES = ("css/theme.css", "css/base.css", "css/results.css")
_FONT = "vendor/inter/inter-latin-wght-normal.woff2"
_IMPORT = re.compile(r'(?<=from ")\.[^"]+(?=";)')


def render(title: str, results: Mapping[str, Any]) -> str:
    """`results` is the JSON that `js/results/results.js` draws."""
    d3, plot = (_data_url("text/javascript", (STATIC / name).read_bytes()) for name in _LIBRARIES)
    styles = "".join(_text(STATIC / name) for name in _STYLES)
    font = _data_url("font/woff2", (STATIC / _FONT).read_bytes())
    return Template(_text(STATIC / "report.html")).substitute(
        title=escape(title),
        nonce=secrets.token_hex(16),
        styles=styles.replace(f"../{_FONT}", font),
        d3=d3,
        plot=plot,
        modules=json.dumps({"imports": _modules(_ENTRY)}),
        # With no "<" in it, a class's name cannot end the script element that holds it.
        results=json.dumps(results).replace("<", r"\u003c"),
    )


def _modules(entry: Path) -> dict[str, str]:
    """An import map of `entry` and all that it imports. A data URL can import only by name."""
    found: dict[str, str] = {}

    def include(path: Path) -> str:
        name = path.resolve().relative_to(STATIC.resolve()).as_posix()
        if name not in found:
            found[name] = ""
            source = _IMPORT.sub(lambda relative: include(path.parent / relative[0]), _text(path))
            found[name] = _data_url("text/javascript", source.encode())
        return name

    include(entry)
    return found


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};charset=utf-8;base64,{b64encode(content).decode()}"
