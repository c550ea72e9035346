"""What all parties of a run agree on about its backbone."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

Kind = Literal["image", "text"]
TextPooling = Literal["mean", "cls", "max", "lasttoken"]
MIN_IMAGE_SIZE, MAX_IMAGE_SIZE = 16, 1024
MAX_TOKENS = 8192


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ImagePreprocessing(_Frozen):
    kind: Literal["image"] = "image"
    size: int = Field(ge=MIN_IMAGE_SIZE, le=MAX_IMAGE_SIZE)
    # The central square's share of the shorter side. None squashes the whole image instead.
    crop: float | None = Field(gt=0, le=1)
    resample: int = Field(ge=0, le=5)  # Pillow's number for the filter
    mean: tuple[float, ...] = Field(min_length=1, max_length=3)
    std: tuple[PositiveFloat, ...] = Field(min_length=1, max_length=3)


class TextPreprocessing(_Frozen):
    kind: Literal["text"] = "text"
    max_tokens: int = Field(ge=4, le=MAX_TOKENS)
    pooling: TextPooling
    prefix: str = Field(default="", max_length=500)
    lowercase: bool = False


Preprocessing = Annotated[ImagePreprocessing | TextPreprocessing, Field(discriminator="kind")]


class Cut(_Frozen):
    """The last blocks of a vision transformer, before which it stops so that they can be tuned."""

    blocks: int = Field(ge=1, le=64)
    tokens: int = Field(ge=1, le=2**15)
    width: int = Field(ge=1, le=2**12)
    heads: int = Field(ge=1, le=256)
    mlp_width: int = Field(ge=1, le=2**14)
    norm_eps: PositiveFloat
    has_layer_scale: bool

    @property
    def size(self) -> int:
        """Of one sample's hidden states."""
        return self.tokens * self.width


class BackboneSpec(_Frozen):
    """Plain values, to store in a run and to send to clients.

    Attributes:
        name: The hub's name, or the folder's absolute path at the coordinator.
        revision: The hub's commit, or None for a folder.
        checksum: SHA-256 over the weights, the architecture's config and the tokenizer.
        width: The length of an embedding.
        cut: If set, the backbone gives the hidden states there in the place of embeddings.
    """

    name: str = Field(max_length=4096)
    revision: str | None = Field(pattern=r"^[0-9a-f]{40}$")
    checksum: str = Field(pattern=r"^[0-9a-f]{64}$")
    width: int = Field(ge=1, le=65536)
    preprocessing: Preprocessing
    cut: Cut | None = Field(None, exclude_if=lambda cut: cut is None)

    @property
    def output_width(self) -> int:
        return self.cut.size if self.cut else self.width

    @property
    def kind(self) -> Kind:
        return self.preprocessing.kind

    @property
    def digest(self) -> str:
        """Names what is computed, wherever the files came from."""
        described = self.checksum + self.preprocessing.model_dump_json()
        described += f"cut {self.cut.blocks}" if self.cut else ""
        return hashlib.sha256(described.encode()).hexdigest()


@dataclass(frozen=True)
class Backbone:
    """A spec, and the folder on this machine whose files were found to match it."""

    spec: BackboneSpec
    folder: Path

    def whole(self) -> "Backbone":
        return replace(self, spec=self.spec.model_copy(update={"cut": None}))
