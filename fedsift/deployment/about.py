"""Which fedsift a party runs. The coordinator says so on a route of its own."""

from importlib import metadata
from typing import Self

from pydantic import BaseModel, Field

from fedsift.deployment.flower_private import build_bundle

ABOUT_ROUTE = "/fedsift/about"


class About(BaseModel, frozen=True):
    version: str = Field(pattern=r"^[\w.+!-]{1,64}$")
    bundle: str = Field(pattern=r"^[0-9a-f]{64}$")

    @classmethod
    def installed(cls) -> Self:
        return cls(version=metadata.version("fedsift"), bundle=build_bundle().hash_str)
