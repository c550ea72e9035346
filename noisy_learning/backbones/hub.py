"""The Hugging Face hub and its cache on this machine. Only `fetch` uses the network."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from fedsift_base.errors import InputError
from noisy_learning.backbones.files import CONFIG, PREPROCESSING_FILES, model_files
from noisy_learning.backbones.spec import Kind

log = logging.getLogger("fedsift")

ANSWER_SECONDS = 10


def is_hub_name(name: str) -> bool:
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(name)
    except HFValidationError:
        return False
    return True


def cached_snapshots(name: str) -> list[Path]:
    """The folder of each cached revision, named by its commit."""
    from huggingface_hub import constants
    from huggingface_hub.file_download import repo_folder_name

    if not is_hub_name(name):
        return []
    repository = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=name, repo_type="model"))
    return sorted(repository.glob("snapshots/*"))


def fetch(name: str, revision: str | None, kind: Kind) -> Path:
    """Return the model's snapshot, named by its commit. Download it unless it is cached."""
    from huggingface_hub import get_cached_repo_tree, try_to_load_from_cache
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    config = try_to_load_from_cache(name, CONFIG, revision=revision)
    if not isinstance(config, str):
        return _download(name, revision, kind)
    snapshot = Path(config).parent
    try:
        listing = [file.path for file in get_cached_repo_tree(name, revision=revision)]
    except CachedRepoTreeNotFoundError:
        # Another program cached it file by file. Only the hub knows whether it left some out.
        try:
            return _download(name, revision, kind)
        except InputError:
            with suppress(InputError):
                model_files(name, [path.name for path in snapshot.iterdir()], kind)
                return snapshot
            raise
    if all((snapshot / file).is_file() for file in _wanted(name, listing, kind)):
        return snapshot
    return _download(name, revision, kind)


def _wanted(name: str, listing: list[str], kind: Kind) -> list[str]:
    return [*model_files(name, listing, kind), *PREPROCESSING_FILES.intersection(listing)]


def _download(name: str, revision: str | None, kind: Kind) -> Path:
    from huggingface_hub import HfApi, errors, snapshot_download

    try:
        with _hub_settings(HF_HUB_DISABLE_TELEMETRY=True):
            # Unlike the download's own first request, this one gives up on a silent network.
            info = HfApi().model_info(name, revision=revision, timeout=ANSWER_SECONDS)
            wanted = _wanted(name, [file.rfilename for file in info.siblings or []], kind)
            log.info("Downloading the backbone %s.", name)
            return Path(snapshot_download(name, revision=revision, allow_patterns=wanted))
    except InputError:
        raise
    except errors.GatedRepoError as error:
        raise InputError(
            f"The backbone {name} is gated. Accept its terms on the hub, and set HF_TOKEN."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(
            f"The backbone {name} has no revision '{revision}'. Check it on the hub."
        ) from error
    except Exception as error:  # the HTTP client's errors share no base with the disk's
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        if status in (401, 403, 404):
            raise InputError(
                f"Unknown backbone '{name}': it is no folder, and the hub offers no such model "
                f"(HTTP {status}). Check the name, which looks like timm/resnet18.a1_in1k, or pass "
                "a model's folder. A private model needs HF_TOKEN."
            ) from error
        raise InputError(
            f"The backbone {name} is not cached here and could not be downloaded. With no "
            f"network, run `{download_command(name, revision)}` elsewhere, copy that folder here "
            f"and pass it as --backbone. The cause: {str(error) or type(error).__name__}"
        ) from error


def download_command(name: str, revision: str | None) -> str:
    pin = ["--revision", revision] if revision else []
    return shlex.join(["hf", "download", name, *pin, "--local-dir", "backbone"])


def offline() -> AbstractContextManager[None]:
    """Keep the libraries from fetching what a model's config names, such as another model."""
    return _hub_settings(HF_HUB_OFFLINE=True)


@contextmanager
def _hub_settings(**values: bool) -> Iterator[None]:
    """The variables of these names are read once, at an import that may have been the user's."""
    from huggingface_hub import constants

    settings = vars(constants)
    before = {key: settings[key] for key in values}
    settings.update(values)
    try:
        yield
    finally:
        settings.update(before)
