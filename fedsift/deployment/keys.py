"""Keys and certificates: a private authority, and what it signs."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fed_protocol.identity import SPKI, fingerprint
from fedsift_base.errors import InputError
from fedsift_base.files import read_errors

AUTHORITY_LIFETIME = timedelta(days=3650)
CERTIFICATE_LIFETIME = timedelta(days=397)  # a yearly renewal, with a month to spare
NO_EXPIRY = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)  # as RFC 5280 writes it
CLOCK_SLACK = timedelta(days=1)
UNENCRYPTED = serialization.NoEncryption()


@dataclass(frozen=True)
class Credential:
    certificate: bytes
    key: bytes


class Authority:
    """Whoever holds its key can pose as the coordinator, so no container ever sees that."""

    def __init__(self, pem: bytes | None = None) -> None:
        """A new one, or the one whose `pem`, a certificate and a key, was kept."""
        self.pem = new_authority(datetime.now(UTC) + AUTHORITY_LIFETIME) if pem is None else pem
        key = serialization.load_pem_private_key(self.pem, None)
        self._own = x509.load_pem_x509_certificate(self.pem)
        if not isinstance(key, ec.EllipticCurvePrivateKey) or (
            key.public_key() != self._own.public_key()
        ):
            raise ValueError("the key is not the certificate's")
        self._key = key
        self.certificate = self._own.public_bytes(Encoding.PEM)
        self.expiry = self._own.not_valid_after_utc

    def for_server(self, hosts: Sequence[str], expiry: datetime | None = None) -> Credential:
        names = x509.SubjectAlternativeName([_host(host) for host in dict.fromkeys(hosts)])
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        return self._issue("fedsift coordinator", [names, usage], expiry)

    def for_operator(self) -> Credential:
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        return self._issue("fedsift operator", [usage], None)

    def _issue(
        self, subject: str, extensions: Sequence[x509.ExtensionType], expiry: datetime | None
    ) -> Credential:
        key = ec.generate_private_key(ec.SECP256R1())
        expiry = min(expiry or datetime.now(UTC) + CERTIFICATE_LIFETIME, self.expiry)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        draft = _draft(self._own.subject, _name(subject), key.public_key(), expiry)
        for extension in (*extensions, issuer, x509.BasicConstraints(ca=False, path_length=None)):
            draft = draft.add_extension(extension, critical=False)
        return Credential(_signed(draft, self._key), _private_pem(key))


def new_authority(expiry: datetime) -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    # Two lie in one ca.crt while one replaces the other, and TLS looks an issuer up by its name.
    name = _name(f"fedsift authority {fingerprint(_public_pem(key))[:9]}")
    only_signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    draft = (
        _draft(name, name, key.public_key(), expiry)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(only_signs, critical=True)
    )
    return _signed(draft, key) + _private_pem(key)


def read_authority(path: Path) -> Authority:
    with read_errors(path):
        pem = path.read_bytes()
    try:
        return Authority(pem)
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise InputError(f"{path} is damaged. Restore it from a copy.") from error


def read_certificates(path: Path) -> list[x509.Certificate]:
    with read_errors(path):
        pem = path.read_bytes()
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError as error:
        raise InputError(f"{path} is damaged. Restore it from a copy.") from error


def certified_key(certificate: x509.Certificate) -> bytes:
    return certificate.public_key().public_bytes(Encoding.PEM, SPKI)


def node_key_pair() -> tuple[bytes, bytes]:
    """Return a private key as a SuperNode reads it, and the public key as a SuperLink does."""
    key = ec.generate_private_key(ec.SECP384R1())
    private = key.private_bytes(Encoding.PEM, serialization.PrivateFormat.OpenSSH, UNENCRYPTED)
    return private, _public_pem(key)


def as_node_key(public_pem: bytes) -> bytes:
    """The key in the one spelling that a SuperLink lists. ValueError unless it is a node's."""
    key = serialization.load_pem_public_key(public_pem)
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name != ec.SECP384R1.name:
        raise ValueError("it is not a node's key")
    return key.public_bytes(Encoding.PEM, SPKI)


def _draft(
    issuer: x509.Name, subject: x509.Name, key: ec.EllipticCurvePublicKey, expiry: datetime
) -> x509.CertificateBuilder:
    draft = x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number())
    draft = draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    return draft.not_valid_before(datetime.now(UTC) - CLOCK_SLACK).not_valid_after(expiry)


def _signed(draft: x509.CertificateBuilder, key: ec.EllipticCurvePrivateKey) -> bytes:
    return draft.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)


def _private_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, serialization.PrivateFormat.PKCS8, UNENCRYPTED)


def _public_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.public_key().public_bytes(Encoding.PEM, SPKI)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
