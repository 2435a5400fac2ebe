"""What the exit status tells a script. Status 2, a wrong command line, is typer's own."""

from calibrant import errors

FAILED = 1
NOT_PROMOTED = 8

_BY_ERROR: dict[type[errors.CalibrantError], int] = {
    errors.InputError: 3,
    errors.NotFoundError: 4,
    errors.ConflictError: 5,
    errors.AuthenticationError: 6,
    errors.ForbiddenError: 6,
    errors.OverloadedError: 7,
    errors.UnavailableError: 7,
}


def exit_code(error: Exception) -> int:
    return next((code for kind, code in _BY_ERROR.items() if isinstance(error, kind)), FAILED)
