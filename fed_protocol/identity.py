"""A client's long-lived key, as people compare it and as its peers check its signature."""

import hashlib
import textwrap

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

FINGERPRINT = r"[0-9a-f]{4}(?:-[0-9a-f]{4}){7}"
FINGERPRINT_DIGITS = 32
SPKI = serialization.PublicFormat.SubjectPublicKeyInfo


def fingerprint(public_pem: bytes) -> str:
    """The first 128 bits of the key's SHA-256, in groups that can be read out on the phone."""
    der = serialization.load_pem_public_key(public_pem).public_bytes(
        serialization.Encoding.DER, SPKI
    )
    return "-".join(textwrap.wrap(hashlib.sha256(der).hexdigest()[:FINGERPRINT_DIGITS], 4))


def public_half(node_key: bytes) -> bytes:
    """`node_key` is the content of a client's node.key."""
    return _private(node_key).public_key().public_bytes(serialization.Encoding.PEM, SPKI)


def sign(node_key: bytes, statement: bytes) -> bytes:
    return _private(node_key).sign(statement, ec.ECDSA(hashes.SHA384()))


def verify(public_pem: bytes, signature: bytes, statement: bytes) -> None:
    """Raise `InvalidSignature` or `ValueError` unless that key signed the statement."""
    key = serialization.load_pem_public_key(public_pem)
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ValueError("it is not a node's key")
    key.verify(signature, statement, ec.ECDSA(hashes.SHA384()))


def _private(node_key: bytes) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_ssh_private_key(node_key, None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("it is not a node's key")
    return key
