"""The key that a client makes for one run, and the secrets that it agrees on with a peer."""

import json
from typing import NamedTuple, Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import BaseModel, Field

from fed_protocol import identity

KEY_BYTES = 32


class PeerKey(BaseModel, frozen=True):
    """A client's X25519 public key. A provisioned client signs it with its node's key."""

    name: str = Field(max_length=500)
    key: str = Field(pattern=r"^[0-9a-f]{64}$")
    signer: str = Field("", max_length=500)  # in PEM
    signature: str = Field("", max_length=500)

    @classmethod
    def of(cls, name: str, private: X25519PrivateKey, run_id: str, node_key: bytes | None) -> Self:
        unsigned = cls(name=name, key=public_hex(private))
        if node_key is None:
            return unsigned
        signature = identity.sign(node_key, unsigned._statement(run_id)).hex()
        signer = identity.public_half(node_key).decode()
        return unsigned.model_copy(update={"signer": signer, "signature": signature})

    def signed_by(self, run_id: str) -> str | None:
        """The fingerprint of the node's key, if that signed this key for this run."""
        try:
            signer = self.signer.encode()
            identity.verify(signer, bytes.fromhex(self.signature), self._statement(run_id))
        except (InvalidSignature, UnsupportedAlgorithm, ValueError):
            return None
        return identity.fingerprint(signer)

    def _statement(self, run_id: str) -> bytes:
        return json.dumps(["fedsift pair key", run_id, self.name, self.key]).encode()


class Enrolment(BaseModel, frozen=True):
    """A client's answer to the request for its key."""

    key: PeerKey
    released: dict[str, list[frozenset[str]]]  # by part of its data, the groups of earlier sums


class PairSecrets(NamedTuple):
    mask: bytes
    seal: bytes


def public_hex(private: X25519PrivateKey) -> str:
    return private.public_key().public_bytes_raw().hex()


def pair_secrets(private: X25519PrivateKey, peer: PeerKey, exchange: bytes) -> PairSecrets:
    """Both get the same, and others for every `exchange`."""
    shared = private.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(peer.key)))
    both = HKDF(hashes.SHA256(), 2 * KEY_BYTES, salt=None, info=exchange).derive(shared)
    return PairSecrets(both[:KEY_BYTES], both[KEY_BYTES:])
