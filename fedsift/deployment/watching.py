"""Why a served client is not connected, said once for each cause."""

import threading
import time
from contextlib import suppress

from fedsift.deployment.about import unpinned
from fedsift.deployment.connecting import Route
from fedsift.deployment.faults import FaultError
from fedsift.deployment.folders import ClientFolder
from fedsift.deployment.journal import Journal
from fedsift_base.events import log

SHORTEST_PAUSE, LONGEST_PAUSE = 0.5, 8.0
LOOK_SECONDS = 3600  # between looks at a certificate that may have been renewed
KEY_IN_USE = "key-in-use"
DOWN = {"superlink-down", "hung-up", "port-closed"}  # one death, or one start, passes through these


class Watcher:
    """Tries the way to the coordinator, on a thread of its own, for as long as it is in doubt."""

    def __init__(self, folder: ClientFolder, journal: Journal) -> None:
        self._folder, self._journal = folder, journal
        self._route = Route.of(folder)  # client.toml counts as it was at start-up
        self._known_bundles = set(folder.settings().bundles)  # pinned, or warned of
        self._doubted = threading.Event()
        self._fault: FaultError | None = None
        self._was_connected = False
        self.doubt()
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def is_clear(self) -> bool:
        return not self._doubted.is_set()

    def doubt(self) -> None:
        self._doubted.set()

    def connected(self) -> None:
        if self._fault or not self._was_connected:
            way = f", through the proxy {self._route.proxy}" if self._route.proxy else ""
            log.info("Connected to the coordinator on %s%s.", self._route.address, way)
        self._fault, self._was_connected = None, True
        self._journal.note(fault=None)

    def refused(self) -> None:
        """The SuperNode was not let in, though its key had just been found to be known."""
        cause = "The coordinator has a client with this key connected already."
        fix = "Stop any other copy of this folder. One that died counts for a minute."
        self._report(FaultError(KEY_IN_USE, cause, fix))

    def _report(self, fault: FaultError) -> None:
        before = self._fault and self._fault.code
        if fault.code != before and not {fault.code, before} <= DOWN:
            lost = "Lost the connection. " if self._was_connected and not self._fault else ""
            log.warning("%s%s This client keeps trying.", lost, fault)
        self._fault = fault
        self._journal.note(fault=str(fault))

    def _watch(self) -> None:
        while True:
            while not self._doubted.wait(LOOK_SECONDS):
                with suppress(FaultError, OSError):
                    self._route.try_all(until="tls")
                    self._note_coordinator()
            pause = SHORTEST_PAUSE
            while not self._try():
                time.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE)
            self._doubted.clear()

    def _try(self) -> bool:
        try:
            self._route.try_all()
        except FaultError as fault:
            self._report(fault)
            return False
        except (OSError, ValueError) as error:  # the folder's files have changed under us
            cause = f"Cannot use the files in {self._folder.config}: {error}"
            self._report(FaultError("config", cause, "Run `fedsift doctor` on the folder."))
            return False
        if not self._fault or self._fault.code != KEY_IN_USE:
            self._journal.note(fault=None)
        self._note_coordinator()
        return True

    def _note_coordinator(self) -> None:
        about, certificate = self._route.about, self._route.certificate
        self._journal.note(coordinator_version=about and about.version, certificate=certificate)
        if about and about.bundle not in self._known_bundles:
            self._known_bundles.add(about.bundle)
            log.warning("%s", unpinned(about.bundle))
