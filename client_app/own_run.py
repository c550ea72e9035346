"""A deployed client's own run folder: the settings, the final model and its method's state."""

from contextlib import suppress
from pathlib import Path

import safetensors.torch
from torch import Tensor

from client_app.node import RefusalError
from fed_protocol.job import Job
from fed_protocol.run_format import AT_A_CLIENT, CLIENT_STATES, MODEL, RunConfig, library_versions
from fedsift_base.files import write_whole
from noisy_data.storage.shard import Shard

LATEST = "latest"


class OwnRun:
    """Written from the job as this client vetted it, never from files that it was sent."""

    def __init__(self, folder: Path, job: Job, shard: Shard) -> None:
        self.states = folder / CLIENT_STATES
        self._folder = folder
        config = RunConfig(
            run_id=job.run_id,
            settings=job.settings.model_dump(exclude={"force"}),
            horizon=job.horizon,
            stepwise=job.stepwise,
            on=AT_A_CLIENT,
            task=job.task,
            scene_checksum=shard.manifest.checksum,
            versions=library_versions(),
        )
        # A method's state is by sample, so it would be wrong for other samples.
        has_state = any(self.states.rglob("*.safetensors"))
        if has_state and RunConfig.read(folder).scene_checksum != shard.manifest.checksum:
            raise RefusalError("Its shard is not the one with which it began this run.")
        folder.mkdir(parents=True, exist_ok=True)
        config.write(folder)

    def keep(self, model: dict[str, Tensor]) -> None:
        write_whole(self._folder / MODEL, safetensors.torch.save(model))
        link = self._folder.with_name(LATEST)
        with suppress(OSError):  # a file system without links loses only the short name
            link.unlink(missing_ok=True)
            link.symlink_to(self._folder.name, target_is_directory=True)
