"""What kind of source a path is, and whether it is the kind that a task needs."""

from enum import Enum, auto
from pathlib import Path

from fedsift_base.errors import InputError
from noisy_data.importing.images.folders import is_image_file
from noisy_data.importing.images.loading import Target
from noisy_data.importing.listing import Loaded
from noisy_data.schema.input_types import TEXT
from noisy_data.schema.task import Task
from noisy_data.storage.scene import SceneManifest
from noisy_data.storage.shard import ShardManifest

PACKED = (".zip", ".tar", ".tgz", ".gz", ".xz", ".bz2", ".7z", ".rar")
CENTRE_CROPPED = ("clothing1m", "webvision")  # the data sets whose photos were cropped for training


class Form(Enum):
    FOLDER = auto()
    IMAGE = auto()
    TABLE = auto()
    ARRAYS = auto()


def form_of(path: Path) -> Form:
    try:
        path.stat()
        made = [kind.KIND for kind in (ShardManifest, SceneManifest) if (path / kind.FILE).exists()]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if made:
        raise InputError(f"{path} is a {made[0]}. Pass images, a table or an npz file.")
    if path.is_dir() and path.suffix.lower() != ".parquet":
        return Form.FOLDER
    if is_image_file(str(path)):
        return Form.IMAGE
    suffix = path.suffix.lower()
    if suffix in PACKED:
        raise InputError(f"{path} is packed. Unpack it, and pass what it holds.")
    if suffix == ".npy":
        raise InputError(f"{path} is a single array. Save it with numpy.savez(FILE, x=..., y=...).")
    return Form.ARRAYS if suffix == ".npz" else Form.TABLE


def target_like(task: Task, near: Path | None = None, keeps_photos: bool = True) -> Target:
    if not task.input_type.is_image:
        return Target(None, None, near)
    return Target(task.shape[:2], task.shape[2], near, task.dataset in CENTRE_CROPPED, keeps_photos)


def check_form(path: Path, form: Form, task: Task) -> None:
    """What an npz file holds is known only once it is loaded, but it is never text."""
    if form is Form.ARRAYS:
        if task.input_type.name == TEXT:
            raise _unlike(path, "arrays", task)
    elif (form is Form.TABLE) == task.input_type.is_image:
        raise _unlike(path, "a table" if form is Form.TABLE else "images", task)


def check_loaded(path: Path, loaded: Loaded, task: Task) -> None:
    if bool(loaded.columns) != bool(task.columns):
        raise _unlike(path, "a table" if loaded.columns else "images", task)


def _unlike(path: Path, found: str, task: Task) -> InputError:
    wanted = task.input_type.noun
    return InputError(f"{path} holds {found}, unlike the training data. Pass {wanted}.")
