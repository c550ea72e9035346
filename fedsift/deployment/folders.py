"""What each party's folder holds. Containers see the same layout under /party."""

from pathlib import Path
from typing import Annotated, ClassVar, NamedTuple, Self

from pydantic import Field, StrictBool, StrictFloat, StrictInt

from fed_protocol.identity import FINGERPRINT
from fed_protocol.settings import read_settings_file
from fedsift_base.errors import InputError
from fedsift_base.files import write_errors, write_whole
from fedsift_base.manifest import Manifest
from fedsift_base.options import Options, validate

COORDINATOR, CLIENTS = "coordinator", "clients"
LOOPBACK = "127.0.0.1"
OPERATOR_LOCK = "operator.lock"  # in `runs`; held by the command that follows a run
CLIENT_FORMAT = 1
CLIENT_NAME = r"[a-z0-9][a-z0-9_-]{0,62}"
HOST = r"[a-z0-9][a-z0-9-]{0,62}(?:\.[a-z0-9-]{1,63})*"
# A party's folder is closed to other users. What lies in it must be open to its containers' user.
CLOSED, READABLE, WRITABLE, READABLE_FILE, CLOSED_FILE = 0o700, 0o755, 0o777, 0o644, 0o600

Port = Annotated[int, Field(ge=1, le=65535)]


class CoordinatorManifest(Manifest):
    FILE: ClassVar[str] = "coordinator.json"
    KIND: ClassVar[str] = "coordinator's config"

    host: str
    port: Port  # the only one that clients reach
    control_port: Port  # the operator's, on loopback
    superlink_port: Port
    stream_port: Port

    @property
    def interface(self) -> str:
        is_local = self.host == "localhost" or self.host.startswith("127.0.0.")
        return self.host.replace("localhost", LOOPBACK) if is_local else "0.0.0.0"


class ClientConfig(Options):
    """An institution's own choices, in client.toml. The coordinator can change none of them."""

    format: StrictInt
    name: str
    coordinator: str = Field(pattern=r"^[A-Za-z0-9.-]+:\d+$")
    bundles: list[Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]]
    allow_gradients: StrictBool = False
    min_chunk: StrictInt = Field(16, ge=1)
    allow_imports: list[Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]] = []
    refuse_operations: list[Annotated[str, Field(pattern=r"^[\w-]+$")]] = []
    backbones: list[Annotated[str, Field(pattern=r"^[^\r\n]+$")]] = []
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    require_secure_aggregation: StrictBool = False
    min_group: StrictInt = Field(3, ge=2)
    peers: dict[
        Annotated[str, Field(pattern=r"^[\w-]+$")],
        Annotated[str, Field(pattern=f"^{FINGERPRINT}$")],
    ] = {}
    epsilon: StrictFloat | None = Field(None, gt=0, allow_inf_nan=False)
    delta: StrictFloat = Field(1e-5, gt=0, lt=1)


class TlsFiles(NamedTuple):
    authority: Path
    certificate: Path
    key: Path

    @classmethod
    def within(cls, folder: Path) -> Self:
        return cls(folder / "ca.crt", folder / "server.crt", folder / "server.key")


class PartyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config"
        self.state = path / "state"
        self.authority = self.config / "ca.crt"


class ClientFolder(PartyFolder):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.settings_file = self.config / "client.toml"
        self.key = self.config / "node.key"
        self.next_key = path / "next-node.key"  # until the operator has approved it

    def request(self, name: str) -> Path:
        return self.path / f"{name}-request.txt"

    def settings(self) -> ClientConfig:
        values = read_settings_file(self.settings_file)
        if isinstance(version := values.get("format"), int) and version > CLIENT_FORMAT:
            raise InputError(f"{self.settings_file} is for a later fedsift. Upgrade fedsift.")
        if missing := [k for k in ("format", "name", "coordinator", "bundles") if k not in values]:
            raise InputError(f"{self.settings_file} lacks {', '.join(missing)}. Restore it.")
        return validate(ClientConfig, values, "client.toml setting")

    def backbones(self) -> list[str]:
        """Those listed, where a path counts from `config`, and those in config/backbones/."""
        paths = {name: self.config / name for name in self.settings().backbones}
        listed = [str(path) if path.is_dir() else name for name, path in paths.items()]
        handed = sorted((self.config / "backbones").glob("[!.]*/"))
        return list(dict.fromkeys([*listed, *map(str, handed)]))


class CoordinatorFolder(PartyFolder):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.certificate = self.config / "server.crt"
        self.key = self.config / "server.key"
        self.executor_secret = self.config / "executor.secret"
        self.roster = self.config / CLIENTS  # NAME.pub, for each client that may connect
        self.operator_certificate = self.config / "operator.crt"  # the only one that is let in
        self.inner_tls = self.config / "inner"
        # No container sees these.
        self.operator = path / "operator.pem"  # it may start runs
        self.authority_key = path / "authority.pem"  # release 0.1.0 kept none
        self.next_authority_key = path / "next-authority.pem"
        self.retired = path / "retired"  # FINGERPRINT.pub, for each key that is out of use
        self.invitation = path / "invitation.txt"
        self.runs = path / "runs"
        self.test = path / "test"

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """Accept the coordinator's own folder, or the one that `provision init` wrote."""
        for found in (cls(folder.resolve()), cls((folder / COORDINATOR).resolve())):
            if (found.config / CoordinatorManifest.FILE).is_file():
                return found
        return None

    def manifest(self) -> CoordinatorManifest:
        return CoordinatorManifest.read(self.config)

    def inner(self) -> TlsFiles:
        """What its own processes trust each other by, so that a renewal restarts none of them."""
        return TlsFiles.within(self.inner_tls if self.inner_tls.is_dir() else self.config)

    def public_keys(self) -> dict[str, bytes]:
        return {path.stem: path.read_bytes() for path in sorted(self.roster.glob("*.pub"))}


def party_in(folder: Path) -> CoordinatorFolder | ClientFolder:
    client = ClientFolder(folder.resolve())
    if party := CoordinatorFolder.find(folder) or (client.settings_file.is_file() and client):
        return party
    raise InputError(f"{folder} is no folder that `fedsift provision` wrote for a party.")


def place(path: Path, content: bytes, mode: int = READABLE_FILE) -> None:
    """Replace a file in a party's folder, which may be being served, whatever the umask."""
    with write_errors(path):
        write_whole(path, content)
        path.chmod(mode)


def set_modes(folder: Path, own: int = CLOSED) -> None:
    for path in folder.rglob("*"):
        path.chmod(READABLE if path.is_dir() else READABLE_FILE)
    folder.chmod(own)
