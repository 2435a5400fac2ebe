"""One error tree for the mathematics, the service, the client and the command line."""


class CalibrantError(Exception):
    """What was found (`cause`) and what to do about it (`remedy`), under a stable `code`."""

    def __init__(self, code: str, cause: str, remedy: str = "") -> None:
        super().__init__(code, cause, remedy)
        self.code = code
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".rstrip()


class InputError(CalibrantError, ValueError):
    """The input is malformed, or does not suit the model."""


class UnsupportedFormatError(InputError):
    """The input is in a format that is not read."""


class TooLargeError(InputError):
    """The input is past a stated limit."""


class NotFoundError(CalibrantError):
    """Nothing is stored under that name."""


class ConflictError(CalibrantError):
    """The change would break something that is stored or running."""


class AuthenticationError(CalibrantError):
    """The key is missing, unknown or revoked."""


class ForbiddenError(CalibrantError):
    """The caller may not do this."""


class OverloadedError(CalibrantError):
    """There is too much work in hand; the same request may succeed shortly."""


class UnavailableError(CalibrantError):
    """The service, or a store behind it, cannot be reached or written."""


class DamagedError(CalibrantError):
    """Stored bytes no longer match their checksum."""
