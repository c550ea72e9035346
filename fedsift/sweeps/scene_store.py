"""A sweep's scenes: each built once, and known afterwards by its facts."""

import filecmp
import logging
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedsift.api.scenes import build, inspect
from fedsift.sweeps import recipes
from fedsift.sweeps.fingerprints import data_fingerprint
from fedsift.sweeps.stand_ins import stand_in
from fedsift_base.errors import InputError
from fedsift_base.files import write_whole
from noisy_data.inspection import Inspection
from noisy_data.schema.task import Task
from noisy_data.storage.scene import TEST
from noisy_data.storage.shard import INPUTS, ShardManifest

SCENES, FACTS = "scenes", "facts"

log = logging.getLogger("fedsift")


@dataclass(frozen=True)
class KnownScene:
    """As much as can be told without building. Of a user's own data, that is nothing."""

    name: str
    clients: int
    checksum: str = ""
    task: Task | None = None
    samples: int | None = None
    is_built: bool = False  # if not, the task is a stand-in

    @property
    def folder(self) -> str:
        return f"{SCENES}/{self.name}"

    @property
    def facts(self) -> str:
        return f"{FACTS}/{self.name}.json"


class SceneStore:
    def __init__(self, sweep: Path | None) -> None:
        self._sweep = sweep
        self._fingerprint = cache(partial(data_fingerprint, leave_out=sweep))
        self._known: dict[str, KnownScene] = {}

    def look_up(self, recipe: dict[str, Any]) -> KnownScene:
        name = recipes.scene_name(recipe, self._fingerprint)
        if name not in self._known:
            self._known[name] = self._read(name, recipe)
        return self._known[name]

    def provide(self, recipe: dict[str, Any]) -> None:
        """Build the scene, unless it is there and intact."""
        assert self._sweep is not None
        scene = self.look_up(recipe)
        folder, facts_file = self._sweep / scene.folder, self._sweep / scene.facts
        try:
            facts = inspect(folder)
        except InputError:
            log.info("Building %s.", scene.folder)
            shutil.rmtree(folder, ignore_errors=True)
            facts = inspect(build(**recipes.arguments(recipe), out=folder))
            _share_inputs(folder)
        facts_file.parent.mkdir(exist_ok=True)
        write_whole(facts_file, f"{facts.model_dump_json(indent=2)}\n".encode())
        del self._known[scene.name]

    def _read(self, name: str, recipe: dict[str, Any]) -> KnownScene:
        task, samples = stand_in(recipe["dataset"]) or (None, None)
        if samples:
            samples = round(recipe.get("samples", samples) * (1 - recipe.get("holdout", 0)))
        scene = KnownScene(name, recipes.most_clients(recipe), "", task, samples)
        if self._sweep:
            with suppress(OSError, ValidationError, InputError):
                facts = Inspection.model_validate_json((self._sweep / scene.facts).read_bytes())
                samples = sum(client.size for client in facts.clients)
                scene = KnownScene(name, len(facts.clients), facts.checksum, task, samples)
                task = ShardManifest.read(self._sweep / scene.folder / TEST).task
                scene = replace(scene, task=task, is_built=True)
        return scene


def _share_inputs(scene: Path) -> None:
    """Scenes that differ only in their noise hold the same images, so keep those once."""
    for file in scene.glob(f"*/{INPUTS}"):
        others = (other / file.relative_to(scene) for other in scene.parent.glob("[!.]*"))
        for twin in {o.stat().st_ino: o for o in others if o != file and o.is_file()}.values():
            if filecmp.cmp(file, twin, shallow=False):
                link = file.with_name(f".{INPUTS}.partial")
                with suppress(OSError):  # not every file system has hard links
                    os.link(twin, link)
                    link.replace(file)
                break
