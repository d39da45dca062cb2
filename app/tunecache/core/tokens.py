"""Defines access tokens and their roles."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, get_args

from tunecache.core.errors import ForbiddenError

Role = Literal["read", "write", "publish", "admin"]  # Each role includes the ones before it.

ROLES: tuple[Role, ...] = get_args(Role)
EVERY_NAMESPACE = "*"


@dataclass(frozen=True, slots=True)
class Token:
    """A caller's identity, with the role that it has in one namespace or in all of them."""

    name: str
    role: Role
    namespace: str
    expires_at: datetime | None = None
    id: int | None = None  # Only a token that is stored in the database has an id.

    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= datetime.now(UTC)

    def has(self, role: Role) -> bool:
        """Return whether the token has `role` or a higher one."""
        return ROLES.index(self.role) >= ROLES.index(role)

    def covers(self, namespace: str) -> bool:
        return self.namespace in (EVERY_NAMESPACE, namespace)

    def require(self, role: Role, namespace: str | None = None) -> None:
        """Raise ForbiddenError unless the token has `role`, and covers `namespace` if one is given."""
        if namespace is not None and not self.covers(namespace):
            wanted = "every namespace" if namespace == EVERY_NAMESPACE else namespace
            raise ForbiddenError(f"token {self.name} is for namespace {self.namespace}, not for {wanted}.")
        if not self.has(role):
            raise ForbiddenError(f"token {self.name} has the role {self.role}, but this needs {role}.")


ADMIN = Token("admin", "admin", EVERY_NAMESPACE)
ANONYMOUS = Token("anonymous", "admin", EVERY_NAMESPACE)  # Every caller has it while tokens are off.
