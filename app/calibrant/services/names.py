"""What models, datasets and keys may be called."""

import re

from calibrant.errors import InputError

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


def check_name(what: str, name: str) -> None:
    if not NAME.fullmatch(name):
        raise InputError(
            code="bad_name",
            cause=f"{name[:140]!r} cannot name a {what}.",
            remedy="Use up to 128 of A-Z, a-z, 0-9, '.', '_' and '-', led by a letter or digit.",
        )
