"""The signing key, its public halves, and keyed hashes."""

import base64
import hashlib
import hmac
import secrets
from collections.abc import Iterable
from typing import Any

import orjson
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


def encode(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()


def decode(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


def private_key(signing_key: str) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(decode(signing_key))


def public_key(signing_key: str) -> str:
    return encode(private_key(signing_key).public_key().public_bytes_raw())


def key_id(public: str) -> str:
    """The key's RFC 7638 thumbprint."""
    return encode(hashlib.sha256(orjson.dumps({"crv": "Ed25519", "kty": "OKP", "x": public})).digest())


def jwks(public_keys: Iterable[str]) -> dict[str, Any]:
    fixed = {"kty": "OKP", "crv": "Ed25519", "use": "sig", "alg": "EdDSA"}
    return {"keys": [{**fixed, "kid": key_id(public), "x": public} for public in public_keys]}


def keyed_hash(hash_key: str, purpose: str, text: str) -> str:
    """A 128-bit pseudonym for `text`. The purpose keeps equal texts of different kinds apart."""
    return hmac.digest(hash_key.encode(), f"{purpose}:{text}".encode(), "sha256")[:16].hex()


def rotate(retired: Iterable[str]) -> dict[str, str]:
    """Settings for a new signing key that leave the receipts of the retired ones valid."""
    signing_key = secrets.token_urlsafe(32)
    return {"EXPUNGE_SIGNING_KEY": signing_key, "EXPUNGE_PUBLIC_KEYS": ",".join([public_key(signing_key), *retired])}


def generate() -> dict[str, str]:
    return {**rotate([]), "EXPUNGE_HASH_KEY": secrets.token_urlsafe(32)}
