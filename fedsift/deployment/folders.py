"""What each party's folder holds. Containers see the same layout under /party."""

from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import Field, StrictBool, StrictFloat, StrictInt

from fed_protocol.identity import FINGERPRINT
from fed_protocol.settings import read_settings_file
from fedsift_base.errors import InputError
from fedsift_base.manifest import Manifest
from fedsift_base.options import Options, validate

COORDINATOR, CLIENTS = "coordinator", "clients"
LOOPBACK = "127.0.0.1"
CLIENT_FORMAT = 1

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

    def settings(self) -> ClientConfig:
        values = read_settings_file(self.settings_file)
        if isinstance(version := values.get("format"), int) and version > CLIENT_FORMAT:
            raise InputError(f"{self.settings_file} is for a later fedsift. Upgrade fedsift.")
        if missing := [k for k in ("format", "name", "coordinator", "bundles") if k not in values]:
            raise InputError(f"{self.settings_file} lacks {', '.join(missing)}. Restore it.")
        return validate(ClientConfig, values, "client.toml setting")

    def backbones(self) -> list[str]:
        """Those that it holds. A folder's path counts from `config`."""
        paths = {name: self.config / name for name in self.settings().backbones}
        return [str(path) if path.is_dir() else name for name, path in paths.items()]


class CoordinatorFolder(PartyFolder):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.certificate = self.config / "server.crt"
        self.key = self.config / "server.key"
        self.executor_secret = self.config / "executor.secret"
        self.roster = self.config / CLIENTS  # NAME.pub, for each client that may connect
        self.operator = path / "operator.pem"  # it may start runs, and no container sees it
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

    def public_keys(self) -> dict[str, bytes]:
        return {path.stem: path.read_bytes() for path in sorted(self.roster.glob("*.pub"))}
