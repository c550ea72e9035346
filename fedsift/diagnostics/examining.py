"""The order of `doctor`'s checks, and which of them each side makes."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from fedsift.deployment.about import About, unpinned
from fedsift.deployment.connecting import Route
from fedsift.deployment.expiry import certificate_warning
from fedsift.deployment.faults import FaultError
from fedsift.deployment.folders import ClientFolder, CoordinatorFolder
from fedsift.diagnostics import machine
from fedsift.diagnostics.findings import CautionError, Check, NotApplicableError

Party = ClientFolder | CoordinatorFolder
Checks = dict[str, Callable[[], str]]

LOCAL = ("config", "shard", "backbone", "disk", "gpu")
REMOTE = ("name", "port", "proxy", "tls", "clock", "key", "http2", "bundle")
# Without these the later ones cannot be made, or would only repeat them.
NEEDED = {"name", "port", "proxy", "tls"}


def examine(party: Party, shard: Path | None) -> Iterator[Check]:
    if isinstance(party, ClientFolder):
        config = Check.made("config", partial(machine.client_config, party))
    else:
        config = Check.made("config", partial(machine.coordinator_config, party))
    yield config
    if config.outcome == "failed":
        yield from (_skipped(name, "config") for name in (*LOCAL[1:], *REMOTE))
        return
    yield from (Check.made(*each) for each in _local(party, shard).items())
    with closing(Route.of(party)) as route:
        failed: list[str] = []
        for name, step in _remote(party, route).items():
            needs = NEEDED | {"clock"} if name == "key" else NEEDED
            lacking = next((each for each in failed if each in needs), None)
            yield (check := _skipped(name, lacking) if lacking else Check.made(name, step))
            failed += [name] * (check.outcome == "failed")


def _skipped(name: str, needed: str) -> Check:
    return Check(name=name, outcome="skipped", detail=f"It needs {needed}.")


def _local(party: Party, shard: Path | None) -> Checks:
    if isinstance(party, ClientFolder):
        return {
            "shard": partial(machine.client_shard, shard),
            "backbone": partial(machine.backbones, party, shard),
            "disk": partial(machine.disk, party.state),
            "gpu": partial(machine.gpu, party.settings().device),
        }
    return {
        "shard": partial(machine.coordinators_shard, party),
        "backbone": lambda: "A coordinator gets the one that a run names.",
        "disk": partial(machine.disk, party.runs),
        "gpu": partial(machine.gpu, "auto"),
    }


def _remote(party: Party, route: Route) -> Checks:
    def tls() -> str:
        found = route.shake_hands()
        if isinstance(party, ClientFolder) and (
            soon := certificate_warning(route.certificate.encode())
        ):
            raise CautionError("expiry", soon)
        return found

    later: Checks = {"tls": tls, "http2": route.try_http2, "bundle": partial(_bundle, party, route)}
    return route.steps() | later


def _bundle(party: Party, route: Route) -> str:
    ours, theirs = About.installed(), route.about
    if theirs is None:
        raise NotApplicableError("The coordinator's fedsift is too old to say which it has.")
    if isinstance(party, ClientFolder) and theirs.bundle not in party.settings().bundles:
        raise unpinned(theirs.bundle)
    if theirs.bundle == ours.bundle:
        return f"The coordinator's is the one installed here: {ours.bundle}."
    cause = (
        f"The coordinator serves fedsift {theirs.version} (bundle {theirs.bundle[:12]}), but "
        f"{ours.version} (bundle {ours.bundle[:12]}) is installed here."
    )
    if isinstance(party, ClientFolder):
        raise CautionError("bundle-differs", cause, "Install the coordinator's version.")
    fix = "A run ships the one installed here. Start the coordinator from the same version."
    raise FaultError("bundle-differs", cause, fix)
