"""The operator's copy of a run that the executor writes in the coordinator's runs/ folder."""

import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from fed_protocol import run_format
from fed_protocol.run_format import CHECKPOINT, FROZEN_WEIGHTS, METRICS, MODEL, RunConfig, Summary
from fedsift.deployment.folders import READABLE_FILE, WRITABLE, CoordinatorFolder
from fedsift_base.errors import InputError, RunError
from fedsift_base.files import (
    describe_write_failure,
    read_errors,
    sha256_of,
    staged_folder,
    write_whole,
)
from noisy_data.storage.shard import checksum_of

WORK = "work-"
HANDED_OVER = ("init-weights", "backbone", "fine-tune")
BESIDE_THE_MODEL = (run_format.AUDIT, run_format.COEFFICIENTS, run_format.Calibration.FILE)
RESULTS = (*BESIDE_THE_MODEL, MODEL, Summary.FILE)
BACKBONE_FILES = (".json", ".safetensors", ".txt", ".model")
# The checkpoint goes first: a copy is whole as long as its metrics are not behind it.
FILES = (FROZEN_WEIGHTS, CHECKPOINT, Path(METRICS), *map(Path, RESULTS))


class Mirror:
    def __init__(self, coordinator: CoordinatorFolder, out: Path, work: Path | None = None) -> None:
        self.out = out
        self.work = work or coordinator.runs / f"{WORK}{secrets.token_hex(8)}"
        self.has_copy = False
        self.coordinator = coordinator
        self._own_settings: dict[str, object] = {"out": str(out)}
        self._copied: dict[Path, tuple[int, int]] = {}
        self._weights = self.work.with_name(f"first-{self.work.name}")
        self._probe = self.work.with_name(f"probe-{self.work.name}")

    @classmethod
    def of_resumed(cls, coordinator: CoordinatorFolder, out: Path) -> "Mirror":
        """Go on from the executor's folder if it is still there, as it may be further ahead."""
        config = RunConfig.read(out)
        if config.settings["scene"]:
            raise InputError(f"{out} began on a scene, and can only go on there. Change --on.")
        mirror = None
        for work in coordinator.runs.glob(f"{WORK}*"):
            with suppress(InputError):
                if RunConfig.read(work).run_id == config.run_id:
                    mirror = cls(coordinator, out, work)
        if mirror is None:
            mirror = cls(coordinator, out)
            mirror._hand_back()
        mirror.has_copy = True
        mirror._own_settings |= {key: config.settings.get(key, "") for key in HANDED_OVER}
        return mirror

    def hand_over_weights(self, file: Path) -> str:
        """Put a file of first weights where the executor sees it, and return its name there."""
        copy = self._weights / file.name
        with read_errors(file):
            self._weights.mkdir()
            shutil.copyfile(file, copy)
        self._weights.chmod(WRITABLE)
        copy.chmod(READABLE_FILE)
        self._own_settings["init-weights"] = str(file)
        return str(copy.relative_to(self.coordinator.runs))

    def hand_over_backbone(self, folder: Path) -> str:
        """Likewise for a backbone's folder. The copy stays, for a resume and for later runs."""
        if not (folder / "config.json").is_file():
            raise InputError(f"{folder} has no config.json, so it is no backbone's folder.")
        listed = sorted([*folder.glob("*"), *folder.glob("*Pooling/*")])
        files = [file for file in listed if file.suffix in BACKBONE_FILES]
        name = checksum_of({str(f.relative_to(folder)): sha256_of(f) for f in files})[:16]
        if not (copy := self.coordinator.runs / f"backbone-{name}").exists():
            with staged_folder(copy) as staging:
                for file in files:
                    (staging / file.relative_to(folder)).parent.mkdir(exist_ok=True)
                    shutil.copyfile(file, staging / file.relative_to(folder))
                for path in (staging, *staging.rglob("*")):
                    path.chmod(WRITABLE if path.is_dir() else READABLE_FILE)
        self._own_settings["backbone"] = str(folder)
        return copy.name

    def hand_over_probe(self, run: Path) -> str:
        """Likewise for the run that is fine-tuned. Only a new run reads it."""
        RunConfig.read(run)
        with staged_folder(self._probe) as staging:
            for name in (RunConfig.FILE, MODEL, run_format.AUDIT):
                with suppress(FileNotFoundError):  # the executor says what is wrong with the run
                    shutil.copyfile(run / name, staging / name)
                    (staging / name).chmod(READABLE_FILE)
            staging.chmod(WRITABLE)
        self._own_settings["fine-tune"] = str(run)
        return self._probe.name

    def with_operators_path(self, text: str) -> str:
        """The executor names the run folder as it sees it, in a container or without one."""
        for runs in (self.coordinator.runs, Path("/party/runs")):
            text = text.replace(
                str(runs / self._probe.name), str(self._own_settings.get("fine-tune"))
            )
            text = text.replace(str(runs / self.work.name), str(self.out))
        return text

    def refresh(self) -> None:
        try:
            if self.has_copy:
                self._copy_into(self.out)
            elif run_format.is_run(self.work):
                self._copied.clear()
                with staged_folder(self.out) as staging:
                    (staging / CHECKPOINT).parent.mkdir()
                    self._copy_into(staging)
                self.has_copy = True
        except OSError as error:
            failure = describe_write_failure(self.out, error)
            raise RunError(f"{failure} The run is kept in {self.work}.") from error

    def clear_up(self, *, keep_work: bool) -> None:
        for folder in (self._weights, self._probe, *([] if keep_work else [self.work])):
            shutil.rmtree(folder, ignore_errors=True)

    def _copy_into(self, folder: Path) -> None:
        for name in (*FILES, Path(RunConfig.FILE)):
            if not (self.work / name).exists():
                continue
            status = (self.work / name).stat()
            if self._copied.get(name) == (stamp := (status.st_mtime_ns, status.st_size)):
                continue
            if name in FILES:
                write_whole(folder / name, (self.work / name).read_bytes())
            else:
                self._as_the_operator_sees_it(RunConfig.read(self.work)).write(folder)
            self._copied[name] = stamp

    def _as_the_operator_sees_it(self, config: RunConfig) -> RunConfig:
        settings = config.settings | self._own_settings
        return config.model_copy(update={"settings": settings, "on": str(self.coordinator.path)})

    def _hand_back(self) -> None:
        with staged_folder(self.work) as staging:
            (staging / CHECKPOINT).parent.mkdir()
            for name in (CHECKPOINT, METRICS, RunConfig.FILE):
                if not (self.out / name).is_file():
                    raise InputError(f"{self.out / name} is missing. Restore it from a copy.")
                shutil.copyfile(self.out / name, staging / name)
            with suppress(FileNotFoundError):  # most models have none
                shutil.copyfile(self.out / FROZEN_WEIGHTS, staging / FROZEN_WEIGHTS)
            for path in (staging, *staging.rglob("*")):
                path.chmod(WRITABLE if path.is_dir() else 0o666)
