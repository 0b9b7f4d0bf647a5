"""Checks bearer tokens: the static service secret, and JWTs by the shared secret or the host's published keys."""

import asyncio
import hmac
import time
from typing import Any, NamedTuple

import httpx
import jwt
import orjson
import structlog

from expunge.errors import Refused
from expunge.settings import ApiSettings

log = structlog.get_logger()

SERVICE_SCOPE, READ_SCOPE = "expunge:service", "expunge:read"
KEYS_FRESH_FOR = 300  # how long a key that the host has withdrawn is still accepted
KEYS_USABLE_FOR = 3600  # the same, while the host's keys cannot be fetched
FETCH_AT_MOST_EVERY = 1  # or a stream of invented key ids would be passed on to the identity provider


class Identity(NamedTuple):
    name: str  # stays the same when the token is renewed
    user: object
    scopes: frozenset[str]


def unauthenticated(why: str) -> Refused:
    return Refused(401, "UNAUTHENTICATED", why, "header", "Authorization")


class PublishedKeys:
    def __init__(self, url: str) -> None:
        self._url = url
        self._keys: dict[str | None, dict[str, Any]] = {}
        self._fetched = self._tried = -float("inf")
        self._fetching = asyncio.Lock()

    async def get(self, key_id: str | None) -> dict[str, Any]:
        known = key_id in self._keys and self._age() < KEYS_USABLE_FOR
        if not known or (self._age() > KEYS_FRESH_FOR and not self._fetching.locked()):
            await self._refresh()
        if key_id in self._keys and self._age() < KEYS_USABLE_FOR:
            return self._keys[key_id]
        if self._fetched < self._tried:
            raise Refused(503, "JWKS_UNAVAILABLE", "The identity provider's keys cannot be fetched. Try again.")
        raise unauthenticated("The token is signed with a key that the identity provider does not publish.")

    def _age(self) -> float:
        return time.monotonic() - self._fetched

    async def _refresh(self) -> None:
        """Requests that ask together share one fetch, which starts after they did: a new key works at once."""
        asked = time.monotonic()
        async with self._fetching:
            if self._tried >= asked:
                return
            await asyncio.sleep(max(0, self._tried + FETCH_AT_MOST_EVERY - asked))
            self._tried = time.monotonic()
            try:
                async with httpx.AsyncClient(timeout=3) as http:
                    keys = (await http.get(self._url)).raise_for_status().json()["keys"]
                signing = [key for key in keys if key.get("use", "sig") == "sig"]
                self._keys = {key.get("kid"): key for key in signing} | (
                    {None: signing[0]} if len(signing) == 1 else {}
                )
                self._fetched = self._tried
            except (httpx.HTTPError, ValueError, LookupError, TypeError, AttributeError) as error:
                log.warning("jwks_unavailable", exception=type(error).__name__)


class Tokens:
    def __init__(self, settings: ApiSettings) -> None:
        self._settings = settings
        self._published = PublishedKeys(settings.jwks_url) if settings.jwks_url else None

    async def identify(self, token: str) -> Identity:
        settings = self._settings
        if settings.service_secret and hmac.compare_digest(token.encode(), settings.service_secret.encode()):
            return Identity("static", None, frozenset({SERVICE_SCOPE}))
        try:
            claims = await self._verify(token)
        except jwt.ExpiredSignatureError:
            raise unauthenticated("The token has expired.") from None
        except (jwt.PyJWTError, ValueError, TypeError) as error:
            raise unauthenticated(f"The token is not valid ({type(error).__name__}).") from None
        scopes = claims.get(settings.scope_claim)
        scopes = scopes.split() if isinstance(scopes, str) else scopes if isinstance(scopes, list) else []
        user = claims.get(settings.user_claim)
        name = "jwt:" + orjson.dumps(str(claims.get("sub", user))).decode()
        return Identity(name, user, frozenset(map(str, scopes)))

    async def _verify(self, token: str) -> dict[str, Any]:
        """The algorithm chooses the source of the key, so a public key can never serve as a shared secret."""
        settings, header = self._settings, jwt.get_unverified_header(token)
        algorithm = header.get("alg")
        key: Any
        if algorithm == "HS256" and settings.jwt_secret:
            key = settings.jwt_secret
        elif algorithm in settings.jwt_algorithms and self._published:
            published = await self._published.get(header.get("kid"))
            key = jwt.PyJWK(published, published.get("alg", algorithm))
        else:
            raise jwt.InvalidAlgorithmError
        expected: dict[str, Any] = {"issuer": settings.jwt_issuer, "audience": settings.jwt_audience}
        # An issuer whose clock is a little ahead must not have its fresh tokens refused.
        return jwt.decode(token, key, [algorithm], {"require": ["exp"], "verify_iat": False}, **expected)
