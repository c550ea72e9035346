"""Text. ONNX has no tokenizer, so the file takes tokens, and its tokenizer lies beside it."""

import json

import torch
from torch import Tensor

from fedsift.onnx_export.front_end import FrontEnd, as_head_reads
from fedsift_base.errors import InputError
from noisy_learning.backbones.text import TextEncoder

TOKENIZER = ".tokenizer.json"
IDS, MASK = "input_ids", "attention_mask"
USAGE = """\
from tokenizers import Tokenizer

encoded = Tokenizer.from_file({stem} + ".tokenizer.json").encode_batch(samples)  # a list of str
inputs = {{
    "input_ids": np.array([each.ids for each in encoded]),
    "attention_mask": np.array([each.attention_mask for each in encoded]),
}}"""


class TextFrontEnd(FrontEnd):
    def __init__(self, encoder: TextEncoder) -> None:
        super().__init__()
        self.backbone, self._pooling = encoder.model, encoder.preprocessing.pooling
        mask = torch.tensor([[1, 1, 1], [1, 1, 0]])
        self.examples = {IDS: mask.clone(), MASK: mask}
        self.axes = {name: {0: "samples", 1: "tokens"} for name in self.examples}
        self.described = {
            IDS: "int64, samples x tokens, from the tokenizer beside the file",
            MASK: "int64, samples x tokens: 1 for a token, and 0 for the padding after it",
        }
        self.usage, self.files = USAGE, {TOKENIZER: _tokenizer(encoder)}
        self.limits = [
            "ONNX has no tokenizer, so the file needs the one beside it. That reads only the "
            f"first {encoder.preprocessing.max_tokens} tokens of a text."
        ]

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        hidden = self.backbone(input_ids=ids, attention_mask=mask).last_hidden_state
        is_padding = mask[..., None] == 0
        match self._pooling:
            case "cls":
                pooled = hidden[:, 0]
            case "lasttoken":
                is_last = (mask.cumsum(1) == mask.sum(1, keepdim=True))[..., None] & ~is_padding
                pooled = hidden.masked_fill(~is_last, 0).sum(1)
            case "max":
                pooled = hidden.masked_fill(is_padding, -torch.inf).amax(1)
            case "mean":
                pooled = hidden.masked_fill(is_padding, 0).sum(1) / mask.sum(1, keepdim=True)
        return as_head_reads(pooled)


def _tokenizer(encoder: TextEncoder) -> bytes:
    """In the format of Hugging Face's `tokenizers`, with the run's preparation built in."""
    how, tokenizer = encoder.preprocessing, encoder.tokenizer
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError(
            f"The tokenizer of {encoder.name} exists only as Python code, so it cannot be "
            "exported. Train with a --backbone that has a tokenizer.json."
        )
    stored = json.loads(tokenizer.backend_tokenizer.to_str())
    steps = [
        how.prefix and {"type": "Prepend", "prepend": how.prefix},
        how.lowercase and {"type": "Lowercase"},
        stored["normalizer"],
    ]
    stored["normalizer"] = {"type": "Sequence", "normalizers": list(filter(None, steps))}
    stored["truncation"] = {
        "direction": "Right",
        "max_length": how.max_tokens,
        "strategy": "LongestFirst",
        "stride": 0,
    }
    stored["padding"] = {
        "direction": "Right",
        "strategy": "BatchLongest",
        "pad_id": tokenizer.pad_token_id or 0,
        "pad_token": tokenizer.pad_token or "",
        "pad_type_id": 0,
    }
    return json.dumps(stored).encode()
