"""Dashboard sessions. A browser keeps a session id in a cookie, so that it need not keep the token."""

import hmac
import secrets
from datetime import UTC, datetime, timedelta

from tunecache.core.errors import AccessDeniedError
from tunecache.core.tokens import Token
from tunecache.service.auth.authenticator import Authenticator
from tunecache.service.auth.rate_limiter import RateLimiter
from tunecache.store.database import Database
from tunecache.store.queries import tokens

SESSION_LIFETIME = timedelta(hours=12)


class SessionService:
    """Starts, looks up and ends the sessions of browsers that have signed in with a token."""

    def __init__(self, database: Database, authenticator: Authenticator, rate_limiter: RateLimiter) -> None:
        self._database = database
        self._authenticator = authenticator
        self._rate_limiter = rate_limiter
        self._sign_ins = RateLimiter(1, "sign-in a second", burst_seconds=300)  # Each one stores a row.

    async def sign_in(self, secret: bytes) -> str:
        """Check a token's secret, and return the id of a new session."""
        token = await self._authenticator.identify(secret)
        self._rate_limiter.acquire(token)
        self._sign_ins.acquire(token)
        session_id = secrets.token_urlsafe(32)
        async with self._database.transaction() as connection:
            expires_at = datetime.now(UTC) + SESSION_LIFETIME
            await tokens.add_session(connection, self._hash(session_id), token, expires_at)
        return session_id

    async def identify(self, session_id: str) -> Token:
        """Return the token that started the session, or raise AccessDeniedError."""
        async with self._database.connect() as connection:
            token = await tokens.token_of_session(connection, self._hash(session_id), datetime.now(UTC))
        if token is None or token.has_expired():
            raise AccessDeniedError("your session has ended. Sign in again.")
        return token

    async def sign_out(self, session_id: str) -> None:
        async with self._database.transaction() as connection:
            await tokens.delete_session(connection, self._hash(session_id))

    def _hash(self, session_id: str) -> str:
        """Hash with the admin token as the key, so that changing that token ends every session."""
        return hmac.new(self._authenticator.admin_secret, session_id.encode(), "sha256").hexdigest()
