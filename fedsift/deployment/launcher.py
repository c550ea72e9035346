"""`--on SUPERLINK`: submit a run, relay its progress, and find out how it really ended."""

import queue
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from fed_protocol.run_format import Summary, is_run
from fed_protocol.settings import Settings
from fedsift.deployment.connecting import IN_A_CONTAINER, Route, operators_control
from fedsift.deployment.expiry import expiry_warnings
from fedsift.deployment.faults import FaultError
from fedsift.deployment.flower_private import COMPLETED, Control, build_bundle
from fedsift.deployment.folders import OPERATOR_LOCK, CoordinatorFolder
from fedsift.deployment.journal import now
from fedsift.deployment.mirror import Mirror
from fedsift.deployment.run_record import RunRecord, RunState
from fedsift.deployment.services import COLOUR
from fedsift_base.errors import InputError, RunError
from fedsift_base.events import log
from fedsift_base.files import check_destination, locked
from server_app.clients.site import RUNNING_LOCK
from server_app.relay import Relay

LOOK_SECONDS = 0.5
REACH_SECONDS = 30.0  # for a coordinator that shows signs of starting
STARTING = ("hung-up", "superlink-down")  # a container's port is open before its nginx is
GRACE_SECONDS = 3.0  # for one that shows none
LEAVE_SECONDS = 10.0
QUIET_SECONDS = 180.0  # without any sign of a ServerApp
Texts = queue.SimpleQueue[str | None]  # None ends them


def run_deployed(coordinator: CoordinatorFolder, settings: Settings) -> Summary:
    out = settings.run_folder()
    check_destination(out, force=settings.force, is_ours=is_run(out), kind="run")
    with _connected(coordinator, settings) as control:
        mirror = Mirror(coordinator, out)
        run_config = settings.given() | {"out": mirror.work.name, "force": False}
        try:
            if file := settings.weights_file():
                run_config["init-weights"] = mirror.hand_over_weights(file.expanduser().resolve())
            if folder := settings.backbone_folder():
                run_config["backbone"] = mirror.hand_over_backbone(folder)
            if probe := settings.probe_folder():
                run_config["fine-tune"] = mirror.hand_over_probe(probe)
            return _submit(control, mirror, run_config)
        finally:
            mirror.clear_up(keep_work=True)


def resume_deployed(coordinator: CoordinatorFolder, run: Path, changes: Settings) -> Summary:
    with _connected(coordinator, changes) as control:
        mirror = Mirror.of_resumed(coordinator, run.resolve())
        return _submit(control, mirror, changes.given() | {"resume": mirror.work.name})


@contextmanager
def _connected(coordinator: CoordinatorFolder, settings: Settings) -> Iterator[Control]:
    if settings.scene:
        raise InputError(
            "A deployment has no --scene: each client serves its own shard. To score on a test "
            f"shard, copy its files into {coordinator.test}."
        )
    busy = "A run is still going on this coordinator, and its clients serve one at a time."
    control = operators_control(coordinator)
    for warning in expiry_warnings(coordinator):
        log.warning("%s", warning)
    with closing(control), locked(coordinator.runs / OPERATOR_LOCK, busy):
        _wait_for(coordinator, control)
        if is_running(coordinator, LEAVE_SECONDS):
            raise InputError(f"{busy} Wait for it, or restart the coordinator to end it.")
        try:
            for stale in control.unfinished():
                control.stop(stale)
        except httpx.HTTPError as error:
            raise RunError(f"The coordinator's SuperLink went down: {error}") from error
        yield control


def _wait_for(coordinator: CoordinatorFolder, control: Control) -> None:
    start, has_said = time.monotonic(), False
    while True:
        try:
            return Route.of_operator(coordinator, control).try_all()
        except FaultError as fault:
            waited = time.monotonic() - start
            is_starting = fault.code in STARTING or _is_being_served(coordinator)
            if waited >= (REACH_SECONDS if is_starting else min(GRACE_SECONDS, REACH_SECONDS)):
                raise
            if waited >= GRACE_SECONDS and not has_said:
                log.info("%s Waiting for it.", fault.cause)
                has_said = True
        time.sleep(LOOK_SECONDS)


def _is_being_served(coordinator: CoordinatorFolder) -> bool:
    """`serve` loads for some seconds before it opens a port. Its journal would outlast a kill."""
    for process in psutil.process_iter(["cmdline", "cwd", "create_time"]):
        words, cwd = process.info["cmdline"] or [], process.info["cwd"] or "/"
        if words[-2:-1] != ["serve"] or not any(word.endswith("fedsift") for word in words):
            continue
        is_new = time.time() - (process.info["create_time"] or 0) < 2 * REACH_SECONDS
        is_ours = Path(cwd, words[-1]).resolve() in (coordinator.path, coordinator.path.parent)
        if is_ours or (is_new and words[-1] == IN_A_CONTAINER):
            return True
    return False


def is_running(coordinator: CoordinatorFolder, patience: float = 0) -> bool:
    with suppress(InputError), locked(coordinator.runs / RUNNING_LOCK, "", patience):
        return False
    return True


def _submit(control: Control, mirror: Mirror, run_config: Mapping[str, object]) -> Summary:
    """Carry the run through, and leave a record of its end for `status`."""
    state: RunState = "stopped"
    failure = None
    try:
        summary = _carry_through(control, mirror, run_config)
        state = "finished"
        return summary
    except (InputError, RunError) as error:
        state, failure = "failed", str(error)
        raise
    finally:
        record = RunRecord.of(mirror.out if mirror.has_copy else mirror.work, state, failure)
        with suppress(OSError):
            record.model_copy(update={"updated": now()}).write(mirror.coordinator.runs)


def _carry_through(control: Control, mirror: Mirror, run_config: Mapping[str, object]) -> Summary:
    try:
        run = control.start(build_bundle(), run_config)
    except httpx.HTTPError as error:
        raise RunError(f"The SuperLink did not take the run: {error}") from error
    log.info("The coordinator has the run. Ctrl-C stops it.")
    relay = Relay(reword=mirror.with_operators_path)
    ending, details = "", "The coordinator's SuperLink or executor went down."
    try:
        _follow(control, run, mirror, relay)
        with suppress(httpx.HTTPError):
            ending, flowers_words = control.ending(run)
            details = f"Flower's run {ending}. {flowers_words}" if ending else details
    finally:
        if not ending:
            with suppress(httpx.HTTPError):
                control.stop(run)
        mirror.refresh()
    mirror.clear_up(keep_work=not ending)
    if ending == COMPLETED:
        return Summary.read(mirror.out)
    cause, failure = relay.cause(details), relay.failure
    if failure and failure.problems:
        raise InputError(cause, problems=map(mirror.with_operators_path, failure.problems))
    if mirror.has_copy and not (failure and failure.explains_resume):
        cause += f"\nThe finished rounds are kept: `fedsift resume {mirror.out}`."
    raise RunError(cause)


def _follow(control: Control, run: int, mirror: Mirror, relay: Relay) -> None:
    """Return once the run has ended, or its ServerApp is gone."""
    texts = Texts()
    ended = threading.Event()
    threading.Thread(target=_read_output, args=(control, run, texts, ended), daemon=True).start()
    rest, was_locked, deadline = "", False, time.monotonic() + QUIET_SECONDS
    try:
        while True:
            try:
                if (text := texts.get(timeout=LOOK_SECONDS)) is None:
                    return
                *lines, rest = (rest + text).split("\n")
                mirror.refresh()
                for line in lines:
                    relay.take(COLOUR.sub("", line))
            except queue.Empty:
                text = ""
            # Flower takes a minute to miss a ServerApp. Its lock tells at once, where it is shared.
            if is_running(mirror.coordinator):
                was_locked, deadline = True, time.monotonic() + LEAVE_SECONDS
            elif text and not was_locked:
                deadline = float("inf")
            elif time.monotonic() > deadline:
                return
    finally:
        ended.set()


def _read_output(control: Control, run: int, texts: Texts, ended: threading.Event) -> None:
    after = 0.0
    while not ended.is_set():
        with suppress(httpx.HTTPError, RuntimeError, ValueError):  # a run outlives its SuperLink
            for text, latest in control.output(run, after):
                texts.put(text)
                after = latest
            if control.ending(run)[0]:
                break
        ended.wait(LOOK_SECONDS)
    texts.put(None)
