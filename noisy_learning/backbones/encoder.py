"""What the image and text encoders share, and how a model is loaded through transformers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedsift_base.errors import InputError
from noisy_learning.backbones import hub
from noisy_learning.backbones.files import CONFIG, read_settings


@dataclass(frozen=True)
class Prepared:
    """A sample as the model takes it: resized pixels, or token ids."""

    values: NDArray[np.uint8] | NDArray[np.int64]
    truncated: bool = False


class Encoder(ABC):
    """Turns samples into features. The model loads on first use, which a cache may spare."""

    chunk: int  # how many samples are prepared, sorted and stored together

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder

    @cached_property
    def model(self) -> nn.Module:
        # Building a model draws its first weights, which must not move a run's generator.
        with self.loading(), torch.random.fork_rng(devices=[]):
            return self.load().eval()

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Stay offline, and report the libraries' many kinds of error as bad input."""
        try:
            with hub.offline():
                yield
        except InputError:
            raise
        except Exception as error:
            raise unusable(self.name, error) from error

    @abstractmethod
    def load(self) -> nn.Module: ...

    @abstractmethod
    def prepare(self, samples: Sequence[Any], indices: range, threads: int) -> list[Prepared]: ...

    @abstractmethod
    def batch_size(self, longest: Prepared) -> int:
        """How many samples of this size suit a CPU's caches."""

    @abstractmethod
    def features(self, batch: Sequence[Prepared], device: torch.device) -> Tensor: ...

    @abstractmethod
    def largest_sample(self) -> Any:
        """A sample to try the model on."""


def unusable(name: str, cause: object) -> InputError:
    first_line = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
    return InputError(
        f"Cannot use {name} as a backbone: {first_line}. If its files are damaged, fetch them "
        "again. Otherwise choose another model or size, or pass --backbone auto."
    )


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """It would draw a bar for each load, and list the task's head that a backbone leaves out."""
    from transformers.utils import logging

    verbosity, draws_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if draws_bars:
            logging.enable_progress_bar()


def load_transformers_model(name: str, folder: Path) -> Any:
    """The model without its task's head, from safetensors, by the library's own code alone."""
    from transformers import CONFIG_MAPPING, AutoModel

    config = read_settings(folder, CONFIG)
    if "auto_map" in config and config.get("model_type") not in CONFIG_MAPPING:
        raise InputError(
            f"The backbone {name} needs code of its own, which fedsift never runs. "
            "Choose a model that transformers or timm knows."
        )
    with quiet_transformers():
        model, report = AutoModel.from_pretrained(
            folder,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            local_files_only=True,
            attn_implementation=None,  # a config could name a kernel from the hub
            output_loading_info=True,
        )
    # The library fills what is missing with random numbers. Unused parts may be missing.
    unused: tuple[str, ...] = ("pooler.dense.", "embeddings.mask_token")
    unused += ("decoder.",) if model.config.is_encoder_decoder else ()
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(unused)):
        raise unusable(name, f"its weights lack {missing[0]}")
    return model
