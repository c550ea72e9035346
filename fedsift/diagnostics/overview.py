"""What `status` returns, and where each side finds it."""

import json
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

import httpx
from cryptography import x509
from pydantic import AwareDatetime, BaseModel, TypeAdapter

from client_app.ledger import Ledger
from fed_protocol.run_format import MODEL, RunConfig, Summary
from fedsift.deployment.about import About
from fedsift.deployment.client import PRIVACY
from fedsift.deployment.connecting import ANSWER_SECONDS, Route, operators_control
from fedsift.deployment.expiry import certificate_warning, expiry_dates, expiry_warnings
from fedsift.deployment.faults import FaultError
from fedsift.deployment.flower_private import ONLINE
from fedsift.deployment.folders import ClientConfig, ClientFolder, CoordinatorFolder
from fedsift.deployment.journal import ERRORS_KEPT, Incident, Serving, now
from fedsift.deployment.launcher import LEAVE_SECONDS, is_running
from fedsift.deployment.mirror import WORK
from fedsift.deployment.run_record import RunRecord, RunState, changed
from fedsift_base.errors import InputError, noting
from server_app.clients.site import MET

LEAVING = timedelta(seconds=LEAVE_SECONDS)  # a ServerApp holds its lock a little past its run
NO_POLICY = {"format", "name", "coordinator"}


class Budget(BaseModel, frozen=True):
    """Differential privacy, over all runs together."""

    epsilon: float | None  # None if client.toml sets no limit
    delta: float
    spent: float
    left: float | None


class Member(BaseModel, frozen=True):
    """At a coordinator, all but `connected` is as the client gave it to the last run it met."""

    name: str
    connected: bool | None  # None if the coordinator does not answer
    version: str | None = None
    policy: dict[str, Any] = {}
    seen: str | None = None
    budget: Budget | None = None  # only a client knows its own


class Status(BaseModel, frozen=True):
    side: Literal["client", "coordinator"]
    folder: Path
    coordinator: str
    healthy: bool
    problem: str | None  # why it is not
    version: str  # of the fedsift installed here
    bundle: str
    coordinator_version: str | None
    clients: list[Member]  # a client lists only itself
    run: RunRecord | None
    errors: list[Incident]
    expiry: dict[str, AwareDatetime]
    warnings: list[str]


def of_client(folder: ClientFolder) -> Status:
    """From its files alone."""
    settings, serving, ours = folder.settings(), Serving.last(folder.state), About.installed()
    is_healthy, problem = serving.is_alive and serving.healthy, None
    if not serving.is_alive:
        problem = (
            "`fedsift serve` is not running on this folder. If it is in Docker, run `docker "
            "compose exec client fedsift status /party`."
        )
    elif not is_healthy:
        problem = serving.fault or "It is connecting."
    expiry, warnings, budget = expiry_dates(folder), expiry_warnings(folder), None
    with noting(warnings):
        budget = _budget(folder, settings)
    itself = Member(
        name=settings.name,
        connected=is_healthy,
        version=ours.version,
        policy=settings.model_dump(by_alias=True, exclude=NO_POLICY),
        budget=budget,
    )
    with suppress(ValueError):  # it has never been connected
        seen = serving.certificate.encode()
        expiry["server"] = x509.load_pem_x509_certificate(seen).not_valid_after_utc
        warnings += filter(None, [certificate_warning(seen)])
    return Status(
        side="client",
        folder=folder.path,
        coordinator=settings.coordinator,
        healthy=is_healthy,
        problem=problem,
        **ours.model_dump(),
        coordinator_version=serving.coordinator_version,
        clients=[itself],
        run=_clients_run(folder, serving),
        errors=list(serving.errors),
        expiry=expiry,
        warnings=warnings,
    )


def _budget(folder: ClientFolder, settings: ClientConfig) -> Budget | None:
    limit, spent = settings.epsilon, Ledger(folder.state / PRIVACY).epsilon(settings.delta)
    if limit is None and not spent:
        return None
    left = None if limit is None else max(limit - spent, 0.0)
    return Budget(epsilon=limit, delta=settings.delta, spent=spent, left=left)


def _clients_run(folder: ClientFolder, serving: Serving) -> RunRecord | None:
    runs = [path.parent for path in (folder.state / "runs").glob(f"*/{RunConfig.FILE}")]
    if not (latest := max((r for r in runs if not r.is_symlink()), key=changed, default=None)):
        return None
    model = latest / MODEL
    state: RunState = "stopped"
    # A resume writes the config again, and leaves the earlier model until it ends.
    if model.exists() and model.stat().st_mtime >= (latest / RunConfig.FILE).stat().st_mtime:
        state = "finished"
    elif serving.is_alive and serving.working:
        state = "going"
    return RunRecord.of(latest, state).model_copy(update={"round": serving.round})


def of_coordinator(folder: CoordinatorFolder) -> Status:
    """From its files, and from the operator's port on loopback."""
    manifest, online, problem = folder.manifest(), None, None
    try:
        with closing(operators_control(folder, ANSWER_SECONDS)) as control:
            Route.of_operator(folder, control).try_all()
            online = {node.name for node in control.registered() if node.status == ONLINE}
    except (FaultError, httpx.HTTPError) as error:
        problem = str(error)
    told, run, ours = _told(folder), _coordinators_run(folder), About.installed()
    serving = Serving.last(folder.state)
    if serving.is_alive and not serving.healthy:
        problem = problem or "One of its processes is down or starting."
    errors = list(serving.errors)
    if run and run.error:
        errors.append(Incident(time=run.updated, text=run.error))
    return Status(
        side="coordinator",
        folder=folder.path,
        coordinator=f"{manifest.host}:{manifest.port}",
        healthy=problem is None,
        problem=problem,
        **ours.model_dump(),
        coordinator_version=ours.version,
        clients=[_member(name, online, told.get(name, {})) for name in folder.public_keys()],
        run=run,
        errors=sorted(errors, key=lambda error: error.time)[-ERRORS_KEPT:],
        expiry=expiry_dates(folder),
        warnings=expiry_warnings(folder),
    )


def _told(folder: CoordinatorFolder) -> dict[str, dict[str, Any]]:
    with suppress(OSError, ValueError):  # no run has met a client yet
        content = json.loads((folder.runs / MET).read_bytes())
        return TypeAdapter(dict[str, dict[str, Any]]).validate_python(content)
    return {}


def _member(name: str, online: set[str] | None, told: dict[str, Any]) -> Member:
    policy = dict(told)
    version, seen = (policy.pop(key, None) for key in ("version", "seen"))
    return Member(
        name=name,
        connected=None if online is None else name in online,
        version=str(version) if version else None,
        seen=str(seen) if seen else None,
        policy=policy,
    )


def _coordinators_run(folder: CoordinatorFolder) -> RunRecord | None:
    record = None
    with suppress(InputError):
        record = RunRecord.read(folder.runs)
    work = max(folder.runs.glob(f"{WORK}*"), key=changed, default=None)
    is_newer = work is not None and (record is None or changed(work) > record.updated)
    if is_running(folder) and (is_newer or not record or now() - record.updated > LEAVING):
        return RunRecord.of(work if work and is_newer else folder.runs, "going")
    if work and is_newer:  # the command that followed it was killed
        return RunRecord.of(work, "finished" if (work / Summary.FILE).exists() else "stopped")
    return record
