"""Every run setting. Flags, `--config` files and `flwr run --run-config` use these names."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator

from fedsift_base.errors import InputError
from fedsift_base.files import read_errors
from fedsift_base.options import Options, join_options, validate
from noisy_learning.methods import METHODS
from noisy_learning.models import MODELS

MAX_CONFIG_BYTES = 2**20
OWN = "or your own, as package.module:Name."
# These say where and how a run is computed, not what: a resumed run may change them.
MOVABLE = ("scene", "rounds", "grid", "device", "workers", "timeout", "min-clients", "tensorboard")
SWITCHES = ("force", "secure_aggregation", "tensorboard")


class Settings(Options):
    scene: str = Field("", description="The scene folder to train on. A deployment has none.")
    out: str = Field("", description="The run folder to write.")
    force: bool = Field(False, description="Replace the run that is in --out.")

    strategy: str = Field("weighted-fedavg", description=f"Who trains when: a built-in one, {OWN}")
    strategy_options: str = Field("", description="The strategy's own settings: name=value,...")
    method: str = Field(
        "ce", description=f"How to learn from noisy labels: {', '.join(METHODS)}, {OWN}"
    )
    method_options: str = Field("", description="The method's own settings: name=value,...")
    model: str = Field("auto", description=f"auto (by data set), {', '.join(MODELS)}, {OWN}")
    backbone: str = Field(
        "",
        description="Pretrained model for images or text: auto, a hub name or a folder.",
    )
    backbone_size: int = Field(0, ge=0, description="Its images' side in pixels; 0 is auto.")
    fine_tune: str = Field("", description="An lbfgs run on images, whose backbone to train on.")
    fine_tune_blocks: int = Field(0, ge=0, le=64, description="How many last blocks; 0 is all.")
    init_weights: str = Field(
        "auto", description="auto (pretrained if the model is), random, or a weights file."
    )
    norm: Literal["auto", "batch", "group", "frozen"] = Field(
        "auto", description="What BatchNorm layers become."
    )
    augment: str = Field("auto", description="auto (by data set), none, or a named augmentation.")

    rounds: int = Field(10, ge=1, le=1_000_000, description="Visits to the clients' data.")
    local_epochs: int = Field(1, ge=1, le=1000, description="Passes over a shard in a round.")
    batch_size: int = Field(128, ge=1, le=1_000_000, description="Samples in an optimiser step.")
    fraction: float = Field(1.0, gt=0, le=1, description="Share of the clients in each round.")
    min_clients: int = Field(1, ge=1, description="Fail a round that fewer clients finish.")
    window: int = Field(2, ge=1, description="Clients in each step of a step strategy.")
    order: Literal["spread", "paper"] = Field(
        "spread", description="Spread each client's chunks over the round, or go largest first."
    )

    compress: str = Field("none", description="Send less: none, fp16, int8 or low-rank[=RANK].")

    optimizer: Literal["sgd", "adam", "adamw"] = Field("sgd", description="The optimiser.")
    lr: float = Field(0.01, gt=0, description="The learning rate at the start.")
    momentum: float = Field(0.9, ge=0, lt=1, description="SGD's momentum, or Adam's first beta.")
    weight_decay: float = Field(5e-4, ge=0, description="On all parameters.")
    lr_schedule: Literal["constant", "cosine", "linear", "step"] = Field(
        "constant", description="How the rate falls over the planned rounds."
    )
    weight_averaging: float = Field(
        0.0, ge=0, lt=1, description="Score and save a moving average with this decay; 0 is off."
    )
    seed: int = Field(1, ge=0, lt=2**63, description="Drives every random draw in training.")

    secure_aggregation: bool = Field(False, description="Let the server see only sums of replies.")
    min_group: int = Field(3, ge=2, description="The fewest clients in such a sum.")
    epsilon: float = Field(
        0.0, ge=0, description="Train with differential privacy, within this budget."
    )
    delta: float = Field(1e-5, gt=0, lt=1, description="The delta that goes with --epsilon.")

    grid: Literal["auto", "flower", "local", "stream"] = Field(
        "auto", description="How messages travel."
    )
    device: str = Field("auto", description="auto, cpu, cuda or cuda:N.")
    precision: Literal["auto", "fp32", "bf16"] = Field(
        "auto", description="auto is bf16 on a GPU that has it, else fp32."
    )
    workers: int = Field(0, ge=0, le=256, description="Clients that train at once; 0 is auto.")
    threads: int = Field(1, ge=1, le=256, description="Torch threads for each worker.")
    timeout: float = Field(3600.0, gt=0, description="Seconds to wait for a client's reply.")
    tensorboard: bool = Field(False, description="Log each round for TensorBoard, in the run.")

    @field_validator("*", mode="before")
    @classmethod
    def _plain(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, bool) and info.field_name not in SWITCHES:
            raise ValueError("it is not a switch, so it cannot be true or false")
        if isinstance(value, Mapping) and str(info.field_name).endswith("options"):
            return join_options(value)
        return str(value) if isinstance(value, Path) else value

    @field_validator("compress")
    @classmethod
    def _a_compression(cls, kind: str) -> str:
        if not re.fullmatch(r"none|fp16|int8|low-rank(=[1-9][0-9]{0,3})?", kind):
            raise ValueError("use none, fp16, int8, low-rank, or low-rank=RANK with a whole number")
        return kind

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> Self:
        return validate(cls, values, "setting")

    def given(self) -> dict[str, Any]:
        """The settings that were set, as against left at their defaults."""
        return self.model_dump(exclude_unset=True)

    def stored(self) -> dict[str, Any]:
        """The settings as `run` takes them back. It refuses epsilon 0, which reads as private."""
        return self.model_dump(exclude={"force"} if self.epsilon else {"force", "epsilon"})

    def run_folder(self) -> Path:
        if not self.out:
            raise InputError("No run folder was given. Pass --out.")
        out, probe = Path(self.out).resolve(), self.probe_folder()
        if probe and probe.is_relative_to(out):
            raise InputError(f"The probe {probe} would be lost in --out. Choose another folder.")
        return out

    def weights_file(self) -> Path | None:
        """The file that `init-weights` names, as it was written, if it names one."""
        return None if self.init_weights in ("auto", "random") else Path(self.init_weights)

    def backbone_folder(self, base: Path = Path()) -> Path | None:
        """The folder that `backbone` names, from `base`, if it names one."""
        folder = base / os.path.expanduser(self.backbone)  # noqa: PTH111 (Path's may raise)
        is_folder = self.backbone not in ("", "auto") and os.path.isdir(folder)  # noqa: PTH112
        return folder.resolve() if is_folder else None

    def probe_folder(self, base: Path = Path()) -> Path | None:
        """The run folder that `fine-tune` names, from `base`, if it names one."""
        folder = base / os.path.expanduser(self.fine_tune)  # noqa: PTH111 (Path's may raise)
        return folder.resolve() if self.fine_tune else None

    def changed(self, changes: Mapping[str, object]) -> Self:
        return self.parse({**self.given(), **changes})


def read_settings_file(path: Path) -> dict[str, Any]:
    """Read a TOML file of settings. Paths in it count from the current folder, as flags do."""
    with read_errors(path):
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise InputError(f"{path} is over 1 MiB, so it is not a file of settings.")
        content = path.read_bytes()
    try:
        is_utf16 = content[:2] in (b"\xff\xfe", b"\xfe\xff")  # as PowerShell's > writes
        return tomllib.loads(content.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f'{path} is not TOML: {error}. Write lines like lr = 0.01 and method = "gce".'
        ) from error
