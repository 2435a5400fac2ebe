"""API keys. Only their digests are stored; a key is shown once, when it is made."""

import hashlib
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeAlias, get_args

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict

from calibrant.errors import ConflictError, ForbiddenError, InputError, NotFoundError
from calibrant.services import audit
from calibrant.services.models import check_name
from calibrant.storage.store import Store
from calibrant.storage.tables import Key, now

Scope: TypeAlias = Literal["predict", "read", "write", "admin"]
SCOPES: tuple[Scope, ...] = get_args(Scope)

# A writer must be able to follow the jobs that it starts.
GRANTS: dict[str, tuple[str, ...]] = {
    "predict": ("predict",),
    "read": ("read",),
    "write": ("write", "read"),
    "admin": SCOPES,
}

PREFIX = "cal_"


@dataclass(frozen=True, slots=True)
class Caller:
    """Whoever sent a request. `models` is None when no limit applies."""

    name: str
    scopes: frozenset[str]
    models: frozenset[str] | None = None

    def require(self, scope: str, model: str | None) -> None:
        """Refuse unless the caller may do this to `model`; None stands for all models."""
        self.require_scope(scope)
        if self.models is not None and model not in self.models:
            raise ForbiddenError(
                code="model_not_allowed",
                cause=f"The key {self.name!r} is limited to {', '.join(sorted(self.models))}.",
                remedy=f"Use a key for {'all models' if model is None else 'this model'}.",
            )

    def require_scope(self, scope: str) -> None:
        if scope not in self.scopes:
            raise ForbiddenError(
                code="missing_scope",
                cause=f"The key {self.name!r} lacks the {scope!r} scope.",
                remedy=f"Use a key made with `calibrant keys create NAME --scope {scope}`.",
            )


# No key can take these names, so the audit trail is never ambiguous.
ANYONE = Caller("(no key)", frozenset(SCOPES))
ROOT = Caller("(CALIBRANT_API_KEY)", frozenset(SCOPES))


class KeyRecord(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    name: str
    scopes: list[str]
    models: list[str] | None
    created_at: datetime
    revoked_at: datetime | None


def digest(secret: bytes) -> str:
    """A fast hash is enough: keys hold 256 random bits, so there is nothing to guess."""
    return hashlib.sha256(secret).hexdigest()


def create(store: Store, name: str, scopes: Collection[str], models: Collection[str] = ()) -> str:
    """The new key's secret. With no `models`, it is for all."""
    check_name("key", name)
    for model in models:
        check_name("model", model)
    if not scopes or not set(scopes) <= set(SCOPES):
        raise InputError(
            code="bad_scope",
            cause=f"The scopes asked for are {', '.join(map(repr, scopes)) or 'none'}.",
            remedy=f"Choose one or more of {', '.join(SCOPES)}.",
        )
    secret = PREFIX + secrets.token_urlsafe(32)
    key = Key(
        name=name,
        digest=digest(secret.encode()),
        scopes=[scope for scope in SCOPES if scope in scopes],
        models=sorted(set(models)) or None,
    )
    with store.writing() as db:
        if db.get(Key, name):
            raise ConflictError(
                code="key_exists",
                cause=f"A key has already been named {name!r}.",
                remedy="Choose another name. The audit trail needs each to mean one key.",
            )
        db.add(key)
        audit.record(db, "key.create", None, key=name, scopes=key.scopes, models=key.models)
    return secret


def revoke(store: Store, name: str) -> None:
    with store.writing() as db:
        key = db.get(Key, name, with_for_update=True)
        if key is None:
            raise NotFoundError(
                code="key_not_found",
                cause=f"There is no key named {name!r}.",
                remedy="`calibrant keys list` shows the names.",
            )
        if key.revoked_at is None:
            key.revoked_at = now()
            audit.record(db, "key.revoke", None, key=name)


def listing(store: Store) -> list[KeyRecord]:
    with store.reading() as db:
        keys = db.scalars(sa.select(Key).order_by(Key.name))
        return [KeyRecord.model_validate(key) for key in keys]


def callers(store: Store) -> dict[str, Caller | None]:
    """Who holds each digest. Revoked keys stay, as None: revoking the last must not open up."""
    with store.reading() as db:
        found = {key.digest: _caller(key) for key in db.scalars(sa.select(Key))}
    if store.settings.api_key:
        found[digest(store.settings.api_key.get_secret_value().encode())] = ROOT
    return found


def _caller(key: Key) -> Caller | None:
    if key.revoked_at is not None:
        return None
    scopes = frozenset(granted for scope in key.scopes for granted in GRANTS[scope])
    return Caller(key.name, scopes, None if key.models is None else frozenset(key.models))
