"""From a user's name for a backbone to its spec, and from a spec to files on this machine."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from fedsift_base.errors import InputError
from noisy_learning.backbones import hub, images, text
from noisy_learning.backbones.embedding import measure_width
from noisy_learning.backbones.encoder import unusable
from noisy_learning.backbones.files import checksum
from noisy_learning.backbones.held import AUTO, folder_named, held_folders
from noisy_learning.backbones.spec import (
    MAX_IMAGE_SIZE,
    MIN_IMAGE_SIZE,
    Backbone,
    BackboneSpec,
    Kind,
    Preprocessing,
)


def resolve(
    name: str,
    kind: Kind,
    *,
    image_size: int | None = None,
    data_side: int | None = None,
    samples: int | None = None,
) -> Backbone:
    """Find the backbone that a user named, download it if need be, and try it on one sample.

    Args:
        name: `auto`, a folder, or the hub's `OWNER/MODEL` with an optional `@REVISION`.
        kind: What the data is.
        image_size: The side to which images are resized. By default it is the model's own.
        data_side: The images' usual longer side, from which DINOv2's default size follows.
        samples: How many will be trained on, which also counts for that size.

    Raises:
        InputError: If it cannot be had, is of the other kind, or does not run.
    """
    if image_size is not None and kind == "text":
        raise InputError("The data is text, so the backbone takes no image size. Leave it out.")
    if image_size is not None and not MIN_IMAGE_SIZE <= image_size <= MAX_IMAGE_SIZE:
        raise InputError(
            f"A backbone's image size must be from {MIN_IMAGE_SIZE} to {MAX_IMAGE_SIZE}, "
            f"but got {image_size}."
        )
    if name != "auto" and (folder := folder_named(name)):
        name, revision = str(folder), None
    else:
        name, _, asked = (AUTO[kind] if name == "auto" else name).partition("@")
        if not hub.is_hub_name(name):
            raise InputError(
                f"The backbone '{name}' is neither a folder nor a name on the hub. Pass auto, "
                "a name such as timm/resnet18.a1_in1k, or the folder that holds a config.json."
            )
        folder = hub.fetch(name, asked or None, kind)
        revision = folder.name
    found = checksum(name, folder, kind)
    preprocessing = _read_preprocessing(name, folder, kind, image_size, data_side, samples)
    width = measure_width(name, folder, found, preprocessing)
    spec = BackboneSpec(
        name=name, revision=revision, checksum=found, width=width, preprocessing=preprocessing
    )
    return Backbone(spec, folder)


def _read_preprocessing(name: str, folder: Path, kind: Kind, *sizing: int | None) -> Preprocessing:
    try:
        if kind == "text":
            return text.read_preprocessing(name, folder)
        return images.read_preprocessing(name, folder, *sizing)
    except ValidationError as error:
        first = error.errors()[0]
        raise unusable(name, f"its {first['loc'][0]} is {first['input']!r}") from error
    except (LookupError, TypeError, AttributeError) as error:
        raise unusable(name, f"its settings do not say how to prepare {kind} data") from error


def locate(spec: BackboneSpec) -> Backbone:
    """Find a run's backbone where its spec says, and download it again if it left the cache.

    This trusts the spec's name. A deployed client uses `locate_held`.
    """
    if spec.revision is None:
        folder = Path(spec.name)
        if not folder.is_dir():
            raise InputError(f"The run's backbone is no longer in {folder}. Put it back there.")
    elif hub.is_hub_name(spec.name):
        for snapshot in hub.cached_snapshots(spec.name):
            if snapshot.name == spec.revision and _mismatch(spec, spec.name, snapshot) is None:
                return Backbone(spec, snapshot)
        folder = hub.fetch(spec.name, spec.revision, spec.kind)
    else:
        raise InputError(f"The run's backbone {spec.name!r} is no name on the hub.")
    if mismatch := _mismatch(spec, spec.name, folder):
        raise InputError(f"{mismatch} Restore the files in {folder} that the run was started with.")
    return Backbone(spec, folder)


def locate_held(spec: BackboneSpec, held: Sequence[str]) -> Backbone:
    """Find the one of `held` whose files match the spec, with no network.

    The spec's name and revision come from another party, and serve only in the message.

    Args:
        held: Folders, names in this machine's hub cache, or `auto`.
    """
    findings = []
    for name in held:
        folders = list(held_folders(name, spec.kind))
        if not folders:
            findings.append(f"'{name}' is neither a folder nor in the hub's cache here.")
        for folder in folders:
            if (mismatch := _mismatch(spec, name, folder)) is None:
                return Backbone(spec, folder)
            findings.append(mismatch)
    if spec.revision and hub.is_hub_name(spec.name):
        fix = f"If you accept it, run `{hub.download_command(spec.name, spec.revision)}` anywhere"
    else:
        fix = "If you accept it, get a copy of its folder from the coordinator"
    lacks = (
        f"This client does not hold the backbone {spec.name!r} (checksum {spec.checksum[:12]}), "
        f"and downloads nothing. {fix}. Put that folder into config/backbones/, and start the "
        "client again."
    )
    raise InputError("\n  - ".join([lacks, *dict.fromkeys(findings)]))


def _mismatch(spec: BackboneSpec, name: str, folder: Path) -> str | None:
    """Say why the folder is not the spec's backbone, if it is not."""
    try:
        found = checksum(name, folder, spec.kind)
    except InputError as error:
        return f"{name} cannot serve. {error}"
    if found == spec.checksum:
        return None
    return (
        f"The files of {name} differ from the run's backbone: their checksum is {found[:12]}, "
        f"not {spec.checksum[:12]}."
    )
