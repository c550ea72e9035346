"""Which files of a model are read, and their checksum."""

import hashlib
import json
import re
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Any

from fedsift_base.errors import InputError
from fedsift_base.files import sha256_of
from noisy_learning.backbones.spec import Kind

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
WEIGHTS_PART = re.compile(r"model-\d+-of-\d+\.safetensors")
TOKENIZER = "tokenizer.json"
VOCABULARIES = {
    "merges.txt",
    "sentencepiece.bpe.model",
    "spiece.model",
    "spm.model",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
}
TOKENIZER_SETTINGS = {"added_tokens.json", "special_tokens_map.json", "tokenizer_config.json"}
IMAGE_SETTINGS = "preprocessor_config.json"
POOLING_SETTINGS = "1_Pooling/config.json"
SENTENCE_SETTINGS = "sentence_bert_config.json"
PROMPT_SETTINGS = "config_sentence_transformers.json"
# What these say goes into the spec, so a client needs none of them and the checksum omits them.
PREPROCESSING_FILES = {IMAGE_SETTINGS, POOLING_SETTINGS, SENTENCE_SETTINGS, PROMPT_SETTINGS}


def model_files(name: str, listing: Collection[str], kind: Kind) -> list[str]:
    """Choose from a `listing` what the model is loaded from, or say why it cannot be."""
    present = set(listing)
    if CONFIG not in present:
        raise InputError(
            f"The backbone {name} has no {CONFIG}. Choose a model that timm or transformers saved."
        )
    tokenizer = present & {TOKENIZER} or present & VOCABULARIES
    if kind == "text" and not tokenizer:
        raise InputError(
            f"The data is text, but the backbone {name} has no tokenizer. "
            "Choose a text model, or pass --backbone auto."
        )
    if kind == "image" and tokenizer and IMAGE_SETTINGS not in present:
        raise InputError(
            f"The data is images, but the backbone {name} is a text model. "
            "Choose an image model, or pass --backbone auto."
        )
    parts = set(filter(WEIGHTS_PART.fullmatch, present))
    weights = present & {WEIGHTS} or (parts | {INDEX} if parts and INDEX in present else set())
    if not weights:
        raise InputError(
            f"The backbone {name} has no {WEIGHTS}. Other formats can run code, so they are not "
            "read. Choose another model, or save this one as safetensors and pass its folder."
        )
    for_text = tokenizer | present & TOKENIZER_SETTINGS if kind == "text" else set()
    return sorted({CONFIG} | weights | for_text)


def checksum(name: str, folder: Path, kind: Kind) -> str:
    """The same for a hub's snapshot and for any copy of it, whatever else lies in the folder."""
    try:
        if (folder / CONFIG).is_symlink() and not (folder / CONFIG).exists():
            raise InputError(
                f"The backbone {name} holds links that lead nowhere. Copy it again with `cp -rL`."
            )
        files = model_files(name, [path.name for path in folder.iterdir() if path.is_file()], kind)
        if INDEX in files:
            parts = set(read_settings(folder, INDEX).get("weight_map", {}).values())
            if missing := sorted(parts - set(files)):
                raise InputError(f"The backbone {name} lacks {missing[0]}. Fetch it again.")
        lines = [f"{_sha256(folder / file)}  {file}\n" for file in files]
    except OSError as error:
        raise InputError(f"Cannot read the backbone {name}: {error}.") from error
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def _sha256(path: Path) -> str:
    status = path.stat()
    return _sha256_until_changed(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=256)
def _sha256_until_changed(path: Path, version: tuple[int, ...]) -> str:
    return sha256_of(path)


def read_settings(folder: Path, file: str) -> dict[str, Any]:
    """One of a model's JSON files, or nothing if the model has no such file."""
    path = folder / file
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot read {path} ({error}). Fetch the backbone again.") from error
