"""The server's settings, from TUNECACHE_* environment variables."""

import re
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from tunecache.core.errors import InvalidInputError
from tunecache.core.limits import MIB, Limits
from tunecache.core.tokens import EVERY_NAMESPACE
from tunecache.core.validation import check_name
from tunecache.store import blobs, engines
from tunecache.store.tiers import redis_url

_DEFAULTS = Limits()


class Settings(BaseSettings):
    """The server's settings. Each field is read from the environment variable TUNECACHE_<FIELD>."""

    model_config = SettingsConfigDict(
        env_prefix="TUNECACHE_", env_ignore_empty=True, str_strip_whitespace=True
    )

    database_url: str = Field("sqlite:///tunecache.db", repr=False)
    redis_url: str | None = Field(None, repr=False)
    admin_token: str | None = Field(None, repr=False)
    allow_unauthenticated: bool = False
    # A bump can wait for a whole lease, so the longest lease must be shorter than the client's timeout.
    lease_seconds: float = Field(30, ge=1, le=60)
    snapshot_seconds: float = Field(7 * 24 * 3600, gt=0, le=366 * 24 * 3600)
    token_requests_per_second: float | None = Field(None, ge=0.001, le=1e9)
    quotas: str = ""
    artifact_url: str | None = None
    artifact_bytes: int = Field(20 * 1024 * MIB, ge=1, le=2**62)
    max_jobs: int = Field(1_000_000, ge=1)
    max_job_bytes: int = Field(8192 * MIB, ge=MIB)
    job_lost_seconds: float = Field(120, ge=1, le=24 * 3600)
    max_namespaces: int = Field(10_000, ge=1)
    path_prefix: str = ""
    banner: str | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    memory_bytes: int = Field(256 * MIB, ge=0)
    max_requests: int = Field(512, ge=1)
    max_body_bytes: int = Field(_DEFAULTS.max_body_bytes, ge=1024)
    max_keys: int = Field(_DEFAULTS.max_keys, ge=1)
    max_item_bytes: int = Field(_DEFAULTS.max_item_bytes, ge=1)
    # The parsers are recursive, so this must stay within Python's recursion limit.
    max_nesting: int = Field(_DEFAULTS.max_nesting, ge=8, le=200)

    @field_validator("admin_token")
    @classmethod
    def _check_admin_token(cls, token: str | None) -> str | None:
        if token is not None and not (token and token.isascii() and token.isprintable()):
            raise ValueError("must be printable ASCII")
        return token

    @field_validator("redis_url")
    @classmethod
    def _check_redis_url(cls, url: str | None) -> str | None:
        if url is not None:
            redis_url.parse(url)
        return url

    @field_validator("artifact_url")
    @classmethod
    def _check_artifact_url(cls, url: str | None) -> str | None:
        if url:
            blobs.locate(url)
        return url

    @field_validator("path_prefix")
    @classmethod
    def _check_path_prefix(cls, path: str) -> str:
        prefix = f"/{path.strip('/')}".rstrip("/")
        if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", prefix, re.ASCII):
            raise ValueError("must be a plain path, such as /tunecache")
        return prefix

    @field_validator("log_level", mode="before")
    @classmethod
    def _normalize_log_level(cls, level: str) -> str:
        return level.strip().lower()

    @field_validator("quotas")
    @classmethod
    def _check_quotas(cls, text: str) -> str:
        _parse_quotas(text)
        return text

    @cached_property
    def _quotas(self) -> dict[str, int]:
        return _parse_quotas(self.quotas)

    def quota(self, namespace_name: str) -> int | None:
        """Return how many valid entries the namespace may hold, or None if it has no quota."""
        return self._quotas.get(namespace_name, self._quotas.get(EVERY_NAMESPACE))

    @cached_property
    def limits(self) -> Limits:
        return Limits(
            max_body_bytes=self.max_body_bytes,
            max_keys=self.max_keys,
            max_item_bytes=self.max_item_bytes,
            max_nesting=self.max_nesting,
        )

    @property
    def embedded(self) -> bool:
        """Whether the database is a SQLite file, which only one process may use."""
        return isinstance(engines.locate(self.database_url), Path)

    @property
    def artifacts_off_reason(self) -> str | None:
        """Why the server neither stores nor serves artifacts, or None if it does."""
        if self.admin_token is None:
            return "the server has no tokens, so anyone could publish code. Set TUNECACHE_ADMIN_TOKEN on it."
        if not (self.artifact_url or self.embedded):
            return "the server has nowhere to store them. Set TUNECACHE_ARTIFACT_URL on it."
        return None

    @property
    def artifact_location(self) -> Path | str | None:
        """The folder or the bucket that holds the blobs, or None if artifacts are off."""
        if self.artifacts_off_reason:
            return None
        return blobs.locate(self.artifact_url or f"{engines.locate(self.database_url)}.artifacts")


def _parse_quotas(text: str) -> dict[str, int]:
    quotas: dict[str, int] = {}
    for item in filter(str.strip, text.split(",")):
        namespace_name, _, entries = map(str.strip, item.partition("="))
        if not entries.isdecimal() or namespace_name in quotas:
            raise ValueError("must give each namespace once, with a plain number, as in ci=50000,*=1000000")
        try:
            quotas[
                namespace_name
                if namespace_name == EVERY_NAMESPACE
                else check_name("namespace", namespace_name)
            ] = int(entries)
        except InvalidInputError as error:
            raise ValueError(str(error).rstrip(".")) from None
    return quotas


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        raise InvalidInputError(f"TUNECACHE_{str(first['loc'][0]).upper()}: {message}.") from None
