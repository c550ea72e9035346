"""Text, stored whole as a JSON list. It reaches a model only as a backbone's embeddings."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedsift_base.errors import InputError, raise_all
from noisy_data.schema.input_types import TEXT
from noisy_data.schema.input_types.base import Encode, InputType
from noisy_data.schema.names import INVISIBLE
from noisy_data.schema.task import Inputs, Task

MAX_CHARACTERS = 1_000_000
MOST_SHOWN = 1000  # characters; a spreadsheet's cell holds 32,767


class TextInput(InputType):
    name = noun = TEXT
    takes_backbone = needs_backbone = is_listed_in_audit = True
    file = "texts.json"
    reader = "noisy_data.importing.text:list_unlabelled_texts"

    def save(self, path: Path, inputs: Inputs) -> None:
        path.write_text(json.dumps(list(inputs), indent=0))

    @staticmethod
    def load(path: Path) -> NDArray[Any]:
        return np.array(json.loads(path.read_bytes()), dtype=object)

    def stored_bytes(self, inputs: Inputs) -> int:
        return sum(len(json.dumps(text)) + 2 for text in inputs)

    def encoder(self, own: Task) -> Encode:
        raise InputError("A model cannot read text by itself. Pass --backbone auto.")

    def headings(self) -> list[str]:
        return ["text"]

    def preview(self, original: Any) -> list[str]:
        line = " ".join(original.split())
        return [line if len(line) <= MOST_SHOWN else f"{line[:MOST_SHOWN]} [...]"]

    def from_array(self, array: ArrayLike) -> Inputs:
        texts = np.asarray(array, dtype=object)
        if texts.ndim != 1 or not all(isinstance(text, str) for text in texts):
            raise InputError("The model takes a list of texts, each a str.")
        raise_all(f"Text {n} {fault}." for n, t in enumerate(texts) if (fault := text_fault(t)))
        return texts


def text_fault(text: str) -> str | None:
    """Why a text cannot be used, as a phrase that follows its name."""
    if len(text) > MAX_CHARACTERS:
        return f"has {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}"
    return None if text.translate(INVISIBLE).strip() else "is empty"
