"""Logs as one JSON object a line, or as text for a terminal."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

import orjson

from calibrant.errors import UnavailableError
from calibrant.settings import Settings

log = logging.getLogger(__name__)

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
"""The id of the current request or job."""

# At debug level, some libraries log credentials; so only our own loggers follow the setting.
LIBRARY_LEVEL = logging.WARNING


class JsonFormatter(logging.Formatter):
    """Pass `extra={"fields": {...}}` to add members."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "request_id": request_id.get(),
            "message": _encodable(record.getMessage()),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = _encodable(self.formatException(record.exc_info))
        return orjson.dumps(entry, default=str).decode()


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record, '%H:%M:%S')} {record.levelname:<7} {record.message}"
        return f"{line} [{current}]" if (current := request_id.get()) else line


def configure_logging(settings: Settings) -> None:
    as_text = settings.log_format == "text" or (
        settings.log_format == "auto" and sys.stderr.isatty()
    )
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter() if as_text else JsonFormatter())
    logging.basicConfig(level=LIBRARY_LEVEL, handlers=[handler], force=True)
    logging.getLogger("calibrant").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)
    # DBOS adds a handler of its own unless it finds one, and sets its own level.
    handler_for_dbos = logging.StreamHandler()
    handler_for_dbos.setFormatter(handler.formatter)
    handler_for_dbos.setLevel(LIBRARY_LEVEL)
    dbos = logging.getLogger("dbos")
    dbos.handlers, dbos.propagate = [handler_for_dbos], False


@contextmanager
def logging_failures() -> Iterator[None]:
    """For background work that will be tried again: log what it raises, and carry on."""
    try:
        yield
    except UnavailableError as error:
        log.debug("Background work is waiting: %s", error)
    except Exception:
        log.exception("Background work failed")


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
