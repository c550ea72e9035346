"""Keys and certificates: a private authority, and what it signs."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LIFETIME = timedelta(days=3650)
CLOCK_SLACK = timedelta(days=1)
UNENCRYPTED = serialization.NoEncryption()


@dataclass(frozen=True)
class Credential:
    certificate: bytes
    key: bytes


class Authority:
    """Its key is never stored, so nobody can issue another certificate that the clients trust."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name("fedsift authority")
        only_signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.certificate = self._signed(
            self._draft(self._name, self._key.public_key())
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(only_signs, critical=True)
        )

    def for_server(self, hosts: Sequence[str]) -> Credential:
        names = x509.SubjectAlternativeName([_host(host) for host in dict.fromkeys(hosts)])
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        return self._issue("fedsift coordinator", [names, usage])

    def for_operator(self) -> Credential:
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        return self._issue("fedsift operator", [usage])

    def _issue(self, subject: str, extensions: Sequence[x509.ExtensionType]) -> Credential:
        key = ec.generate_private_key(ec.SECP256R1())
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        draft = self._draft(_name(subject), key.public_key())
        for extension in (*extensions, issuer, x509.BasicConstraints(ca=False, path_length=None)):
            draft = draft.add_extension(extension, critical=False)
        private = key.private_bytes(Encoding.PEM, serialization.PrivateFormat.PKCS8, UNENCRYPTED)
        return Credential(self._signed(draft), private)

    def _draft(self, subject: x509.Name, key: ec.EllipticCurvePublicKey) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        draft = x509.CertificateBuilder(self._name, subject, key, x509.random_serial_number())
        draft = draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
        return draft.not_valid_before(now - CLOCK_SLACK).not_valid_after(now + LIFETIME)

    def _signed(self, draft: x509.CertificateBuilder) -> bytes:
        return draft.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


def node_key_pair() -> tuple[bytes, bytes]:
    """Return a private key as a SuperNode reads it, and the public key as a SuperLink does."""
    key = ec.generate_private_key(ec.SECP384R1())
    private = key.private_bytes(Encoding.PEM, serialization.PrivateFormat.OpenSSH, UNENCRYPTED)
    public_format = serialization.PublicFormat.SubjectPublicKeyInfo
    return private, key.public_key().public_bytes(Encoding.PEM, public_format)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
