"""Replies in fewer bytes. What compression loses, a client adds to its next reply."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fed_protocol.transforms.base import Payload, Sender, Transform
from noisy_learning.arrays import Arrays

ERROR = "error"  # a prefix in the client's memory


class Compress(Transform):
    """An array that the request has too, such as the model, goes as its change."""

    def applies(self) -> bool:
        """Clients scale and factor in their own ways, so masked replies could not be added."""
        return self.exchange.terms.compressed and not self.exchange.terms.group

    def at_client(self, payload: Payload, sender: Sender) -> Payload:
        job, fields = self.exchange.job, {field: dict(own) for field, own in payload.arrays.items()}
        for field, arrays in fields.items():
            for name in [name for name, array in arrays.items() if job.is_compressible(array)]:
                key = f"{ERROR}.{field}.{name}"
                wanted = arrays[name] - self._base(field, name) + sender.memory.get(key, 0)
                arrays[name] = job.codec().encode(wanted)
                # A diverged reply is left out, and must not spoil the later ones.
                error = wanted - job.codec().decode(arrays[name])
                sender.memory[key] = error if np.isfinite(error).all() else np.zeros_like(error)
        return replace(payload, arrays=fields)

    def at_server(self, payload: Payload, expected: Mapping[str, Arrays]) -> Payload:
        job, fields = self.exchange.job, {field: dict(own) for field, own in payload.arrays.items()}
        for field, arrays in fields.items():
            for name, like in expected[field].items():
                if job.is_compressible(like):
                    arrays[name] = job.codec().decode(arrays[name]) + self._base(field, name)
        return replace(payload, arrays=fields)

    def _base(self, field: str, name: str) -> NDArray[Any] | int:
        """The client has only a likeness of it, so its change goes onto the server's own."""
        return self.exchange.request.get(field, {}).get(name, 0)
