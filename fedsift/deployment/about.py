"""Which fedsift a party runs. The coordinator says so on a route of its own."""

from importlib import metadata
from typing import Self

from pydantic import BaseModel, Field

from fedsift.deployment.faults import FaultError
from fedsift.deployment.flower_private import build_bundle

ABOUT_ROUTE = "/fedsift/about"


class About(BaseModel, frozen=True):
    version: str = Field(pattern=r"^[\w.+!-]{1,64}$")
    bundle: str = Field(pattern=r"^[0-9a-f]{64}$")

    @classmethod
    def installed(cls) -> Self:
        return cls(version=metadata.version("fedsift"), bundle=build_bundle().hash_str)


def unpinned(bundle: str) -> FaultError:
    if bundle == build_bundle().hash_str:
        fix = "It is that of the fedsift installed here. Once you have reviewed it, add it to "
    else:
        fix = "Install the coordinator's version of fedsift, review it, and add its hash to "
    return FaultError(
        "bundle-not-pinned",
        f"client.toml does not list the coordinator's bundle, {bundle}, so its runs are refused.",
        f"{fix}`bundles`. Then start the client again.",
    )
