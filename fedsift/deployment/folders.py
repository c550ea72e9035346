"""What each party's folder holds. Containers see the same layout under /party."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import Field, StrictBool, StrictInt

from fed_protocol.settings import read_settings_file
from fedsift_base.errors import InputError
from fedsift_base.manifest import Manifest
from fedsift_base.options import Options, validate

COORDINATOR, CLIENTS = "coordinator", "clients"
CONFIG, STATE = "config", "state"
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
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")


@dataclass(frozen=True)
class PartyFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / CONFIG

    @property
    def authority(self) -> Path:
        return self.config / "ca.crt"

    @property
    def state(self) -> Path:
        return self.path / STATE


class ClientFolder(PartyFolder):
    @property
    def settings_file(self) -> Path:
        return self.config / "client.toml"

    @property
    def key(self) -> Path:
        return self.config / "node.key"

    def settings(self) -> ClientConfig:
        values = read_settings_file(self.settings_file)
        if isinstance(version := values.get("format"), int) and version > CLIENT_FORMAT:
            raise InputError(f"{self.settings_file} is for a later fedsift. Upgrade fedsift.")
        if missing := [k for k in ("format", "name", "coordinator", "bundles") if k not in values]:
            raise InputError(f"{self.settings_file} lacks {', '.join(missing)}. Restore it.")
        return validate(ClientConfig, values, "client.toml setting")


class CoordinatorFolder(PartyFolder):
    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """Accept the coordinator's own folder, or the one that `provision init` wrote."""
        for path in (folder, folder / COORDINATOR):
            if (path / CONFIG / CoordinatorManifest.FILE).is_file():
                return cls(path.resolve())
        return None

    @property
    def certificate(self) -> Path:
        return self.config / "server.crt"

    @property
    def key(self) -> Path:
        return self.config / "server.key"

    @property
    def executor_secret(self) -> Path:
        return self.config / "executor.secret"

    @property
    def roster(self) -> Path:
        """A public key for each client that may connect, as NAME.pub."""
        return self.config / CLIENTS

    @property
    def operator(self) -> Path:
        """The certificate and key that may start runs. No container sees them."""
        return self.path / "operator.pem"

    @property
    def runs(self) -> Path:
        return self.path / "runs"

    @property
    def test(self) -> Path:
        return self.path / "test"

    def manifest(self) -> CoordinatorManifest:
        return CoordinatorManifest.read(self.config)

    def public_keys(self) -> dict[str, bytes]:
        return {path.stem: path.read_bytes() for path in sorted(self.roster.glob("*.pub"))}
