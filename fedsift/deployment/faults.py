"""What keeps a party from taking part, as `doctor`, `serve` and `run --on` all report it."""

import ssl

from fed_protocol.identity import public_half
from fedsift.deployment.folders import ClientFolder, CoordinatorFolder
from fedsift_base.errors import InputError


class FaultError(InputError):
    """`code` is for programs, and docs/operating.md lists each. `cause` and `fix` are sentences."""

    def __init__(self, code: str, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause} {fix}".strip())
        self.code, self.cause, self.fix = code, cause, fix


def check_keys(folder: ClientFolder) -> None:
    try:
        ssl.create_default_context(cafile=folder.authority)
        public_half(folder.key.read_bytes())
    except (OSError, ValueError, TypeError) as error:
        cause = f"ca.crt or node.key in {folder.config} is missing or damaged."
        raise FaultError("config", cause, "Restore it from a copy.") from error


def check_certificates(folder: CoordinatorFolder) -> None:
    try:
        ssl.create_default_context(cafile=folder.authority)
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(folder.certificate, folder.key)
    except OSError as error:
        cause = f"ca.crt, server.crt or server.key in {folder.config} is missing or damaged."
        fix = "Restore it from a copy. For the last two, `fedsift provision renew` makes new ones."
        raise FaultError("config", cause, fix) from error
