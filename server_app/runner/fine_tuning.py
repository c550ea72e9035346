"""What `--fine-tune` takes from its probe: settings, the backbone and the first weights."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import torch

from fed_protocol.probe import read_audit, read_probe_file
from fed_protocol.run_format import MODEL, RunConfig
from fed_protocol.settings import Settings
from fedsift_base.errors import InputError, raise_all
from noisy_data.schema.agreement import differences
from noisy_data.schema.names import listed
from noisy_data.schema.task import Task
from noisy_learning.backbones.finding import locate
from noisy_learning.backbones.spec import Backbone, Cut
from noisy_learning.fine_tuning.cutting import cut_backbone, weights_after
from noisy_learning.fine_tuning.model import NAME, TunedBlueprint
from noisy_learning.linear.noise import can_tell
from noisy_learning.models.blueprint import Blueprint
from noisy_learning.models.first_weights import Weights

DEFAULTS = {
    "method": "sift",
    "rounds": 2,
    "batch-size": 16,
    "optimizer": "adam",
    "lr": 1.5e-5,
    "lr-schedule": "linear",
    "weight-decay": 0.0,
}


@dataclass(frozen=True)
class Probe:
    folder: Path
    config: RunConfig

    @classmethod
    def of(cls, settings: Settings) -> Self | None:
        """The probe that a new run names, if that run can start from it."""
        if not (folder := settings.probe_folder()):
            if settings.fine_tune_blocks != Settings().fine_tune_blocks:
                raise InputError("--fine-tune-blocks needs --fine-tune, with a probe's run folder.")
            return None
        probe = cls(folder, RunConfig.read(folder))
        raise_all([*probe._unfit(), *probe._conflicts(settings)])
        if not can_tell(read_audit(folder, probe.config.run_id)):
            raise InputError(
                f"The probe {folder} predicts unseen labels no better than their shares do, so it "
                "cannot say which to trust. Gather more samples, or try another --backbone."
            )
        return probe

    def complete(self, settings: Settings) -> Settings:
        return Settings.parse({**DEFAULTS, **settings.given(), **self._fixed()})

    def backbone(self, task: Task, blocks: int) -> Backbone:
        """The probe's, cut, for data of this `task`."""
        own = self.config.task
        if task.classes != own.classes:
            raise InputError(
                f"The probe {self.folder} has the classes {listed(own.classes)}, and the data "
                f"{listed(task.classes)}. Train a probe on this data."
            )
        raise_all(f"Against the probe, the data {each}." for each in differences(task, own))
        assert self.config.backbone is not None
        return cut_backbone(locate(self.config.backbone), blocks)

    def starting(self, blueprint: Blueprint, backbone: Backbone | None) -> Blueprint:
        """The blueprint of a network that predicts as the probe does."""
        assert isinstance(blueprint, TunedBlueprint)
        assert backbone is not None
        return replace(blueprint, start=partial(self._first_weights, backbone, blueprint.cut))

    def _first_weights(self, backbone: Backbone, cut: Cut) -> Weights:
        head = read_probe_file(self.folder, MODEL)
        own = {f"head.{name}": torch.from_numpy(array) for name, array in head.items()}
        return weights_after(backbone, cut) | own

    def _fixed(self) -> dict[str, object]:
        backbone = {name: self.config.settings[name] for name in ("backbone", "backbone-size")}
        return backbone | {"model": NAME, "init-weights": "auto"}

    def _unfit(self) -> list[str]:
        settings, backbone = self.config.settings, self.config.backbone
        if settings["strategy"] != "lbfgs" or not backbone or backbone.kind != "image":
            return [
                f"--fine-tune takes an lbfgs run on images with a backbone, and {self.folder} is "
                "none. For images, train one with --backbone auto and no other setting."
            ]
        if settings.get("epsilon"):
            return [
                f"The probe {self.folder} was trained under --epsilon, and fine-tuning would "
                "undo its guarantee. Keep that model, or train a probe without --epsilon."
            ]
        return []

    def _conflicts(self, settings: Settings) -> list[str]:
        given, usual, found = settings.model_dump(), Settings().model_dump(), []
        for name, value in self._fixed().items() if self.config.backbone else ():
            if given[name] not in (value, usual[name]):
                found.append(f"With --fine-tune the probe decides --{name}. Leave it out.")
        if settings.strategy == "lbfgs":
            found.append("--strategy lbfgs trains only a head. With --fine-tune, leave it out.")
        if settings.epsilon:
            found.append(
                "--fine-tune cannot go with --epsilon: the probe, and each sample's target, depend "
                "on the other samples in ways that no noise covers. Leave one of them out."
            )
        return found


def check_resumed(settings: Settings, stored: RunConfig) -> None:
    """On one machine the clients read the probe's folder. Deployed ones have their own copies."""
    if stored.probe and settings.scene:
        read_audit(Path(settings.fine_tune), stored.probe)
