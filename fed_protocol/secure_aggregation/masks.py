"""One client's masks in one exchange, and the sealed seeds of its own mask."""

from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray

from fed_protocol.secure_aggregation.fixed_point import Words
from fed_protocol.secure_aggregation.keys import KEY_BYTES, PeerKey, pair_secrets, public_hex

Rows = NDArray[np.uint8]  # one for each member of the group

SEALED_BYTES = KEY_BYTES + 16  # with AES-GCM's tag
BLOCK_WORDS = 2**14  # it stays in the cache
_ZEROS = memoryview(bytes(8 * BLOCK_WORDS))


def apply_masks(words: Words, added: Sequence[bytes], subtracted: Sequence[bytes]) -> None:
    """Each seed's mask is its AES-256-CTR key stream. A seed serves one exchange."""
    signed = [(np.add, seed) for seed in added] + [(np.subtract, seed) for seed in subtracted]
    streams = [
        (apply, Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor())
        for apply, seed in signed
    ]
    buffer = bytearray(len(_ZEROS) + 16)
    mask = np.frombuffer(buffer, "<u8")
    for start in range(0, len(words), BLOCK_WORDS):
        block = words[start : start + BLOCK_WORDS]
        for apply, stream in streams:
            stream.update_into(_ZEROS[: block.nbytes], buffer)
            apply(block, mask[: len(block)], out=block)


class Member:
    """A client in the `group` of one `exchange`, which is a digest of all its terms."""

    def __init__(self, private: X25519PrivateKey, group: Sequence[PeerKey], exchange: bytes):
        self.position = [peer.key for peer in group].index(public_hex(private))
        self._size = len(group)
        self._pairs = {
            position: pair_secrets(private, peer, exchange)
            for position, peer in enumerate(group)
            if position != self.position
        }

    def mask(self, words: Words, own_seed: bytes) -> None:
        later = [pair.mask for other, pair in self._pairs.items() if other > self.position]
        earlier = [pair.mask for other, pair in self._pairs.items() if other < self.position]
        apply_masks(words, [own_seed, *later], earlier)

    def sealed(self, own_seed: bytes) -> Rows:
        rows = np.zeros((self._size, SEALED_BYTES), np.uint8)
        for other, pair in self._pairs.items():
            box = AESGCM(pair.seal).encrypt(_nonce(self.position), own_seed, None)
            rows[other] = np.frombuffer(box, np.uint8)
        return rows

    def opened(self, own_seed: bytes, sealed: Rows) -> Rows:
        """All members' seeds. Raises `InvalidTag` unless each has sealed its own to this one."""
        seeds = [
            AESGCM(self._pairs[other].seal).decrypt(_nonce(other), sealed[other].tobytes(), None)
            if other != self.position
            else own_seed
            for other in range(self._size)
        ]
        return np.frombuffer(b"".join(seeds), np.uint8).reshape(self._size, KEY_BYTES)


def _nonce(sender: int) -> bytes:
    """A key seals two seeds, one each way."""
    return sender.to_bytes(12)
