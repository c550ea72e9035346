"""The two public files that parties send each other, in a form that survives e-mail."""

import base64
import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, ClassVar, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import BaseModel, Field, field_validator

from fed_protocol import identity
from fedsift.deployment.folders import CLIENT_NAME, HOST, Port
from fedsift.deployment.keys import as_node_key, certified_key
from fedsift_base.errors import InputError
from fedsift_base.files import read_errors

FORMAT = 1
MAX_BYTES = 64 * 2**10
CHECKSUM_BYTES = 4  # against accidents. Against forgery there are the fingerprints
BLOCK = re.compile(r"BEGINFEDSIFT([A-Z]+)-+([^-]*)-+ENDFEDSIFT\1")


class Letter(BaseModel, frozen=True, extra="forbid", strict=True):
    KIND: ClassVar[str]
    PREFACE: ClassVar[str]

    format: int = FORMAT

    def text(self) -> bytes:
        content = self.model_dump_json().encode()
        body = base64.encodebytes(content + _checksum(content)).decode()
        label = f"FEDSIFT {self.KIND.upper()}-----"
        return f"{self.PREFACE}\n\n-----BEGIN {label}\n{body}-----END {label}\n".encode()

    @classmethod
    def read(cls, path: Path) -> Self:
        body = cls._body_in(path)
        try:
            checked = base64.b64decode(body, validate=True)
            content, checksum = checked[:-CHECKSUM_BYTES], checked[-CHECKSUM_BYTES:]
            if checksum != _checksum(content):
                raise ValueError("the checksum differs")
            if json.loads(content)["format"] <= FORMAT:
                return cls.model_validate_json(content)
        except (ValueError, TypeError, KeyError, RecursionError, UnsupportedAlgorithm) as error:
            raise InputError(f"{path} is damaged. Ask for it again, as an attachment.") from error
        raise InputError(f"{path} is from a later fedsift. Upgrade fedsift.")

    @classmethod
    def _body_in(cls, path: Path) -> str:
        with read_errors(path), path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES // 2**10} KiB, so it is no {cls.KIND}.")
        # All that counts is printable ASCII. So encodings, line ends and a reply's > fall away.
        blocks = set(BLOCK.findall(re.sub(rb"[^!-=?-~]", b"", content).decode()))
        bodies = [str(body) for kind, body in blocks if kind == cls.KIND.upper()]
        if len(bodies) > 1:
            raise InputError(f"{path} holds {len(bodies)} {cls.KIND}s. Save each by itself.")
        if not bodies:
            raise InputError(
                f"{path} holds no whole {cls.KIND}, from BEGIN FEDSIFT {cls.KIND.upper()} to its "
                f"END line. Pass the file whose name ends in {cls.KIND}.txt, as it was sent."
            )
        return bodies[0]


class Invitation(Letter, frozen=True):
    """From the operator, the same for all: where the coordinator is, and how to know it."""

    KIND: ClassVar[str] = "invitation"
    PREFACE: ClassVar[str] = "Not secret. Pass this file to: fedsift provision request"

    host: str = Field(pattern=f"^{HOST}$", max_length=253)
    port: Port
    authorities: str  # a ca.crt: the one in use, and the next while that replaces it

    @field_validator("authorities")
    @classmethod
    def _only_certificates(cls, pem: str) -> str:
        """Written anew, so that TLS later trusts nothing but what has a fingerprint here."""
        certificates = x509.load_pem_x509_certificates(pem.encode())
        if len(set(map(certified_key, certificates))) != len(certificates) or certificates[2:]:
            raise ValueError("too many authorities")
        return b"".join(each.public_bytes(Encoding.PEM) for each in certificates).decode()

    def fingerprints(self) -> list[str]:
        certificates = x509.load_pem_x509_certificates(self.authorities.encode())
        return [identity.fingerprint(certified_key(each)) for each in certificates]


class Request(Letter, frozen=True):
    """From an institution: its name and public key, and the authorities that it trusts."""

    KIND: ClassVar[str] = "request"
    PREFACE: ClassVar[str] = "Not secret. Pass this file to: fedsift provision approve"

    name: str = Field(pattern=f"^{CLIENT_NAME}$")
    key: str
    authorities: list[Annotated[str, Field(pattern=f"^{identity.FINGERPRINT}$")]]
    signatures: list[str] = Field([], max_length=2)  # by this key, and by the one that it replaces

    @field_validator("key")
    @classmethod
    def _only_a_nodes_key(cls, pem: str) -> str:
        return as_node_key(pem.encode()).decode()

    def signed(self, *node_keys: bytes) -> Self:
        signatures = [identity.sign(key, self._statement()).hex() for key in node_keys]
        return self.model_copy(update={"signatures": signatures})

    def is_signed_by(self, public_pem: bytes) -> bool:
        for signature in self.signatures:
            with suppress(InvalidSignature, ValueError):
                identity.verify(public_pem, bytes.fromhex(signature), self._statement())
                return True
        return False

    def _statement(self) -> bytes:
        return json.dumps(["fedsift request", self.name, self.key, self.authorities]).encode()


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:CHECKSUM_BYTES]
