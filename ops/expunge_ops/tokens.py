"""Tokens signed with the shared secret."""

import time

import jwt

from expunge.errors import BadSetup
from expunge.jobs import check_id
from expunge.ledger.scripts import present
from expunge.settings import TokenSettings


def make_token(settings: TokenSettings, user: str | None, scope: str | None = None, hours: float = 12) -> str:
    if settings.jwt_secret is None:
        raise BadSetup("EXPUNGE_JWT_SECRET: is not set")
    claims = present(exp=int(time.time() + hours * 3600), iss=settings.jwt_issuer, aud=settings.jwt_audience)
    if user is None:
        claims |= {"sub": f"expunge-{scope}", settings.scope_claim: f"expunge:{scope}"}
    else:
        try:
            claims |= {"sub": check_id(user), settings.user_claim: user}
        except ValueError as error:
            raise BadSetup(f"--user {error}") from None
    return jwt.encode(claims, settings.jwt_secret, "HS256")
