"""Text backbones, through transformers, as sentence-transformers configures them."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedsift_base.errors import InputError
from noisy_learning.backbones import files
from noisy_learning.backbones.encoder import (
    Encoder,
    Prepared,
    load_transformers_model,
    quiet_transformers,
    unusable,
)
from noisy_learning.backbones.spec import MAX_TOKENS, TextPooling, TextPreprocessing

USUAL_TOKENS = 512
BATCH_TOKENS = 1024
TOKENIZED_TOGETHER = 64
CHARACTERS_PER_TOKEN = 50  # far above any real text's, so a book is cut before it is tokenized
E5 = re.compile(r"\be5-(small|base|large)\b")  # only its model card says that it needs a prefix
POOLING_FLAGS: dict[str, TextPooling] = {
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean",  # the same once its length is 1
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_lasttoken": "lasttoken",
}


def read_preprocessing(name: str, folder: Path) -> TextPreprocessing:
    sentences = files.read_settings(folder, files.SENTENCE_SETTINGS)
    prompts = files.read_settings(folder, files.PROMPT_SETTINGS)
    config = files.read_settings(folder, files.CONFIG)
    config = config.get("text_config") or config
    limits = (
        files.read_settings(folder, "tokenizer_config.json").get("model_max_length"),
        config.get("max_position_embeddings"),
        config.get("n_positions"),
        sentences.get("max_seq_length") or USUAL_TOKENS,
        MAX_TOKENS,
    )
    prefix = prompts.get("prompts", {}).get(prompts.get("default_prompt_name"))
    return TextPreprocessing(
        max_tokens=min(filter(None, limits)),
        pooling=_pooling(name, files.read_settings(folder, files.POOLING_SETTINGS)),
        prefix=prefix or ("query: " if E5.search(name) else ""),
        lowercase=sentences.get("do_lower_case", False),
    )


def _pooling(name: str, settings: dict[str, Any]) -> Any:
    flags = [key for key, on in settings.items() if key.startswith("pooling_mode_") and on]
    if not flags:
        return settings.get("pooling_mode", "mean")
    if len(flags) > 1 or flags[0] not in POOLING_FLAGS:
        raise unusable(name, f"fedsift does not pool by {' and '.join(flags)}")
    return POOLING_FLAGS[flags[0]]


class TextEncoder(Encoder):
    chunk = 2048

    def __init__(self, name: str, folder: Path, preprocessing: TextPreprocessing) -> None:
        super().__init__(name, folder)
        self.preprocessing = preprocessing

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        with self.loading(), quiet_transformers():
            return AutoTokenizer.from_pretrained(
                self.folder, trust_remote_code=False, local_files_only=True, truncation_side="right"
            )

    @property
    def _padding(self) -> int:
        return int(self.tokenizer.pad_token_id or 0)

    def load(self) -> Any:
        model = load_transformers_model(self.name, self.folder)
        if model.config.is_encoder_decoder:
            return model.get_encoder()
        return getattr(model, "text_model", model)  # CLIP and its kin have two towers

    def prepare(self, samples: Sequence[str], indices: range, threads: int) -> list[Prepared]:
        prepared = []
        for start in range(0, len(indices), TOKENIZED_TOGETHER):
            group = indices[start : start + TOKENIZED_TOGETHER]
            prepared += self._tokenized([samples[index] for index in group])
        return prepared

    def _tokenized(self, texts: list[str]) -> list[Prepared]:
        if others := [type(text).__name__ for text in texts if not isinstance(text, str)]:
            raise InputError(f"The backbone {self.name} takes text, not {others[0]}.")
        how = self.preprocessing
        characters = CHARACTERS_PER_TOKEN * how.max_tokens
        heads = [how.prefix + text[:characters] for text in texts]
        heads = [head.lower() for head in heads] if how.lowercase else heads
        # One token more than fits shows which texts are too long.
        all_ids = self.tokenizer(heads, truncation=True, max_length=how.max_tokens + 1).input_ids
        prepared = []
        for text, head, ids in zip(texts, heads, all_ids, strict=True):
            if overlong := len(ids) > how.max_tokens:
                ids = self.tokenizer(head, truncation=True, max_length=how.max_tokens).input_ids
            tokens = np.array(ids or [self._padding], dtype=np.int64)
            prepared.append(Prepared(tokens, truncated=overlong or len(text) > characters))
        return prepared

    def batch_size(self, longest: Prepared) -> int:
        return max(4, BATCH_TOKENS // len(longest.values))

    def features(self, batch: Sequence[Prepared], device: torch.device) -> Tensor:
        rows = [torch.from_numpy(sample.values) for sample in batch]
        ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=self._padding)
        lengths = torch.tensor([len(row) for row in rows], device=device)
        real = torch.arange(ids.shape[1], device=device) < lengths[:, None]
        output = self.model(input_ids=ids.to(device), attention_mask=real.long())
        hidden: Tensor = output.last_hidden_state.float()
        match self.preprocessing.pooling:
            case "cls":
                return hidden[:, 0]
            case "lasttoken":
                return hidden[torch.arange(len(rows), device=device), lengths - 1]
            case "max":
                return hidden.masked_fill(~real[..., None], -torch.inf).amax(1)
            case "mean":
                return hidden.masked_fill(~real[..., None], 0).sum(1) / lengths[:, None]

    def largest_sample(self) -> str:
        return "a " * self.preprocessing.max_tokens
