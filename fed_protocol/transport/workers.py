"""What runs the local grid's ClientApp: this process, or a pool of worker processes."""

import os
import subprocess
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fedsift_base.registry import look_up

CLIENT_FAILED = 2  # Flower's code for a ClientApp that raised
WAIT_SECONDS = 0.2
LOOKAHEAD = 8  # replies that may wait uncollected, for each worker


def answer(app: ClientApp, message: Message, context: Context) -> Message:
    try:
        return app(message, context)
    except Exception as error:  # as in Flower, a client's failure is a reply
        reason = "".join(traceback.format_exception(error))
        return Message(Error(CLIENT_FAILED, reason), reply_to=message)


class InProcess:
    def __init__(self, app: ClientApp) -> None:
        self._app = app
        self._waiting: dict[str, tuple[Message, Context]] = {}

    def submit(self, message: Message, context: Context) -> None:
        self._waiting[message.metadata.message_id] = message, context

    def collect(self, message_id: str) -> Message | None:
        waiting = self._waiting.pop(message_id, None)
        return answer(self._app, *waiting) if waiting else None

    def close(self) -> None:
        self._waiting.clear()


@dataclass
class _Worker:
    process: "subprocess.Popen[bytes]"
    pipe: Connection
    task: tuple[Message, Context] | None = None


class WorkerPool:
    """One process for each of `environments`, each running the ClientApp at `app_path`.

    Not `multiprocessing`'s pool: forking is unsafe once torch has run, and spawning runs the
    user's script again. loky avoids both, but its queues slow every step's round trip.
    """

    def __init__(self, app_path: str, environments: Sequence[Mapping[str, str]]) -> None:
        self._workers = [_start(app_path, environment) for environment in environments]
        self._queue: deque[tuple[Message, Context]] = deque()
        self._replies: dict[str, Message] = {}

    def submit(self, message: Message, context: Context) -> None:
        self._queue.append((message, context))
        self._dispatch(LOOKAHEAD * len(self._workers))

    def collect(self, message_id: str) -> Message | None:
        """Return the reply, or None if it is not ready after a short wait."""
        deadline = time.monotonic() + WAIT_SECONDS
        while message_id not in self._replies and (left := deadline - time.monotonic()) > 0:
            # A reply that is wanted now must never wait on the limit.
            started = [w.task[0].metadata.message_id for w in self._workers if w.task]
            is_queued = bool(self._queue) and message_id not in started
            self._dispatch(sys.maxsize if is_queued else LOOKAHEAD * len(self._workers))
            ready = wait([worker.pipe for worker in self._workers if worker.task], left)
            for worker in self._workers:
                if worker.pipe in ready:
                    self._receive(worker)
        self._dispatch(LOOKAHEAD * len(self._workers))
        return self._replies.pop(message_id, None)

    def close(self) -> None:
        for worker in self._workers:
            worker.process.kill()
            worker.process.wait()
            worker.pipe.close()

    def _dispatch(self, most_uncollected: int) -> None:
        for worker in self._workers:
            if worker.task is None and self._queue and len(self._replies) < most_uncollected:
                worker.task = self._queue.popleft()
                try:
                    worker.pipe.send(worker.task)
                except OSError:
                    self._receive(worker)

    def _receive(self, worker: _Worker) -> None:
        assert worker.task is not None
        (message, context), worker.task = worker.task, None
        try:
            reply, context.state = worker.pipe.recv()
        except (EOFError, OSError):
            reason = (
                f"Its worker process ended with code {worker.process.wait()}. "
                "If memory ran out, lower --workers."
            )
            reply = Message(Error(CLIENT_FAILED, reason), reply_to=message)
        self._replies[message.metadata.message_id] = reply


Runner = InProcess | WorkerPool


def _start(app_path: str, environment: Mapping[str, str]) -> _Worker:
    ours, theirs = Pipe()
    arguments = app_path, str(theirs.fileno()), str(os.getpid())
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *arguments],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment},
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # Ctrl-C is for the parent, which then ends its workers
        )
    return _Worker(process, ours)


def _serve(app_path: str, descriptor: int, parent: int) -> None:
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    app, pipe = look_up("ClientApp", app_path, {}), Connection(descriptor)
    with suppress(EOFError, OSError):
        while True:
            message, context = pipe.recv()
            pipe.send((answer(app, message, context), context.state))


def _end_with(parent: int) -> None:
    # An orphan must not go on writing client state under a resumed run.
    while os.getppid() == parent:
        time.sleep(WAIT_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
