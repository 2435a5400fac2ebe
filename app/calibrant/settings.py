"""Every setting of the service. Each is also a `CALIBRANT_*` variable."""

from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from calibrant import limits
from calibrant.errors import InputError


class Settings(BaseSettings):
    """docs/settings.md describes each one, and a test keeps it complete."""

    model_config = SettingsConfigDict(
        env_prefix="CALIBRANT_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    data_dir: Path = Path("calibrant-data")
    database_url: SecretStr | None = None
    storage_url: str | None = None
    blob_cache_bytes: int = Field(default=20 * limits.GIB, ge=0)
    orphan_seconds: float = Field(default=3600, ge=60)

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    workers: int = Field(default=1, ge=1)
    api_key: SecretStr | None = None
    allowed_hosts: Annotated[tuple[str, ...], NoDecode] = ()
    max_requests: int = Field(default=256, ge=1)
    version_cache_bytes: int = Field(default=limits.GIB, ge=0)
    drain_seconds: float = Field(default=8, ge=0)

    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    max_queued_jobs: int = Field(default=limits.QUEUED_JOBS, ge=1)
    worker_timeout_seconds: float = Field(default=10, ge=1)

    traffic_retention_days: float = Field(default=7, ge=0)
    traffic_label_days: float = Field(default=90, ge=0)
    traffic_window_seconds: int = Field(default=3600, ge=1)
    traffic_sample_rows: int = Field(default=10_000, ge=1)
    traffic_sample_mb: float = Field(default=8, gt=0)
    traffic_total_mb: float = Field(default=2048, gt=0)

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "text", "json"] = "auto"

    @property
    def is_local(self) -> bool:
        """Whether the server listens on loopback."""
        return is_loopback(self.host)

    @property
    def needs_key(self) -> bool:
        """Whether other machines can reach the server, directly or through a proxy."""
        return not all(map(is_loopback, (self.host, *self.allowed_hosts)))

    @field_validator("port", mode="before")
    @classmethod
    def _not_a_service_link(cls, port: object) -> object:
        """Kubernetes sets CALIBRANT_PORT=tcp://ADDRESS:PORT near a Service named calibrant."""
        return cls.model_fields["port"].default if "://" in str(port) else port

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().absolute()

    @field_validator("api_key")
    @classmethod
    def _sendable(cls, key: SecretStr | None) -> SecretStr | None:
        """A key read from a file often ends in a newline. A blank one would let everyone in."""
        if key is None:
            return None
        text = key.get_secret_value().strip()
        if not (text and text.isascii() and text.isprintable()):
            raise ValueError("it must be printable ASCII, and not blank")
        return SecretStr(text)

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _comma_separated(cls, hosts: object) -> object:
        return hosts.lower().replace(",", " ").split() if isinstance(hosts, str) else hosts


def read_settings(**given: Any) -> Settings:
    """The environment's settings, overridden by those of `given` that are not None."""
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            code="bad_setting",
            cause=f"CALIBRANT_{str(first['loc'][0]).upper()} is not valid: {first['msg']}.",
            remedy="Correct the variable, or the option of the same name.",
        ) from None


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
