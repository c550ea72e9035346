"""The checks that need no network. Each returns what it found, or raises."""

import os
import shutil
import tempfile
from pathlib import Path

from safetensors import SafetensorError, safe_open

from fed_protocol.identity import fingerprint, public_half
from fedsift.deployment.client import PRIVACY
from fedsift.deployment.connecting import Route
from fedsift.deployment.expiry import expiry_warnings
from fedsift.deployment.faults import FaultError, check_certificates, check_keys
from fedsift.deployment.folders import ClientFolder, CoordinatorFolder, PartyFolder
from fedsift.deployment.journal import Serving
from fedsift.diagnostics.findings import CautionError, NotApplicableError
from fedsift_base.errors import InputError
from noisy_data.storage.shard import ShardManifest, open_shard
from noisy_learning.backbones import hub
from noisy_learning.backbones.files import TOKENIZER, VOCABULARIES, checksum
from noisy_learning.backbones.held import AUTO, held_folders
from noisy_learning.backbones.spec import Kind

TOO_LITTLE_SPACE, LITTLE_SPACE = 200e6, 2e9  # bytes


def client_config(folder: ClientFolder) -> str:
    settings = folder.settings()
    check_keys(folder)
    Route.of(folder)
    if (folder.state / PRIVACY).exists():
        from client_app.ledger import Ledger  # it imports SciPy

        Ledger(folder.state / PRIVACY).entries(run="")  # a damaged one stops every private run
    _check_expiry(folder)
    serving = Serving.last(folder.state)
    edited = folder.settings_file.stat().st_mtime
    if serving.is_alive and serving.started and edited > serving.started.timestamp() + 1:
        cause = "client.toml has changed since the client started."
        raise CautionError("config-changed", cause, "Start it again, so that the change counts.")
    key = fingerprint(public_half(folder.key.read_bytes()))
    return f"The client {settings.name} of {settings.coordinator}. Its key is {key}."


def coordinator_config(folder: CoordinatorFolder) -> str:
    manifest = folder.manifest()
    check_certificates(folder)
    for name, key in (keys := folder.public_keys()).items():
        try:
            fingerprint(key)
        except ValueError as error:
            cause = f"The key of {name} in {folder.roster} is damaged."
            raise CautionError("client-key", cause, "Revoke it, and admit it anew.") from error
    _check_expiry(folder)
    return f"The coordinator on {manifest.host}:{manifest.port}, with {len(keys)} client(s)."


def _check_expiry(folder: PartyFolder) -> None:
    if warnings := expiry_warnings(folder):
        raise CautionError("expiry", " ".join(warnings))


def client_shard(shard: Path | None) -> str:
    if shard is None:
        raise NotApplicableError("None is known. Pass --shard.")
    manifest = open_shard(shard).manifest
    return f"{shard} is whole: {manifest.size:,} samples, {manifest.task.input_type.describe()}."


def coordinators_shard(folder: CoordinatorFolder) -> str:
    if not folder.test.is_dir() or not any(folder.test.iterdir()):
        return "There is no test shard, so the clients' held-out parts score a run."
    return client_shard(folder.test)


def backbones(folder: ClientFolder, shard: Path | None) -> str:
    try:
        inputs = ShardManifest.read(shard).task.input_type if shard else None
    except InputError:
        inputs = None
    if inputs is None:
        raise NotApplicableError("It needs the shard.")
    if not inputs.takes_backbone:
        return f"None is needed for {inputs.noun}."
    kind: Kind = "image" if inputs.is_image else "text"
    into, held = folder.config / "backbones", []
    for name in folder.backbones():
        paths = list(held_folders(name, kind))
        if not paths and name != "auto":
            raise FaultError(
                "backbone-missing",
                f"client.toml lists the backbone '{name}', which is neither a folder in "
                f"{folder.config} nor in the hub's cache here.",
                f"Put its folder into {into}, and take it off that list.",
            )
        held += [(name, _checksum(name, path)) for path in paths if _kind_of(path) == kind]
    if held:
        listed = ", ".join(f"{Path(name).name} (checksum {found[:12]})" for name, found in held)
        return f"It holds {listed}."
    name, _, revision = AUTO[kind].partition("@")
    cannot = "takes part in no run" if inputs.needs_backbone else "sits out of a run with one"
    raise (FaultError if inputs.needs_backbone else CautionError)(
        "backbone-missing",
        f"This client holds no backbone for {inputs.noun}, so it {cannot}.",
        f"For `auto`, run `{hub.download_command(name, revision)}` anywhere, and put that folder "
        f"into {into}.",
    )


def _kind_of(folder: Path) -> Kind:
    has_tokenizer = any(os.path.lexists(folder / name) for name in (TOKENIZER, *VOCABULARIES))
    return "text" if has_tokenizer else "image"


def _checksum(name: str, folder: Path) -> str:
    try:
        found = checksum(name, folder, _kind_of(folder))
        for weights in folder.glob("model*.safetensors"):
            safe_open(weights, "numpy")  # it compares the header with the file's length
    except InputError as error:
        raise FaultError("backbone-damaged", str(error)) from error
    except SafetensorError as error:
        cause = f"The weights of the backbone {name} are cut short or damaged."
        raise FaultError("backbone-damaged", cause, "Copy its folder again.") from error
    return found


def disk(folder: Path) -> str:
    """`folder` is where the party's runs go."""
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        cause = f"Cannot write in {existing}: {error.strerror}."
        raise FaultError("disk-unwritable", cause, "Let this user write there.") from error
    free = shutil.disk_usage(existing).free
    found = f"{free / 1e9:,.2f} GB are free for {folder}."
    if free < LITTLE_SPACE:
        kind = FaultError if free < TOO_LITTLE_SPACE else CautionError
        raise kind("disk-full", f"Only {found}", "Free some space: old runs there can be deleted.")
    return found


def gpu(device: str) -> str:
    if device == "cpu":
        return "It computes on the CPU, as client.toml says."
    import torch

    from noisy_learning.training.gpu_check import gpu_problem

    index, count = int(device.partition(":")[2] or 0), torch.cuda.device_count()
    if device == "auto" and not count:
        return f"torch {torch.__version__} sees none, so it computes on the CPU."
    if index >= count:
        raise FaultError(
            "gpu-missing",
            f"client.toml asks for {device}, but torch {torch.__version__} sees {count} GPU(s).",
            "Check the driver and torch's build, or set `device` to cpu. A container needs "
            "compose.gpu.yaml.",
        )
    if problem := gpu_problem(torch.device("cuda", index)):
        falls_back = device == "auto" and not torch.cuda.is_available()
        raise (CautionError if falls_back else FaultError)("gpu-unusable", problem)
    return f"{torch.cuda.get_device_name(index)} ran a kernel."
