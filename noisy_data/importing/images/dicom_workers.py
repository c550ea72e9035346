"""Compressed DICOM files are decoded in other processes, since a damaged one can crash a codec."""

import atexit
import faulthandler
import json
import math
import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress

import numpy as np

from noisy_data.importing.images.dicom import DAMAGED, read_dicom
from noisy_data.lazy_images import UnreadableImageError
from noisy_data.schema.task import Images

SECONDS_FOR_A_FILE = 120
READY = b"ready\n"


class _Worker:
    """Takes a path as a line of JSON. Answers with a refusal, or with a shape and the pixels."""

    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        assert self.process.stdin
        assert self.process.stdout
        self._requests, self._replies = self.process.stdin, self.process.stdout
        if self._replies.readline() != READY:
            self.stop()
            raise UnreadableImageError("is compressed, and no process would start to decode it")

    def read(self, path: str) -> Images | str:
        self._requests.write(f"{json.dumps(path)}\n".encode())
        self._requests.flush()
        reply = json.loads(self._replies.readline())
        if isinstance(reply, str):
            return reply
        return np.frombuffer(self._replies.read(math.prod(reply)), np.uint8).reshape(reply)

    def stop(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:  # closes the pipes, and waits
            pass


_idle: list[_Worker] = []  # at most one for each thread that reads


def read_in_worker(path: str) -> Images:
    try:
        worker = _idle.pop()
    except IndexError:
        worker = _Worker()
    try:
        reply = worker.read(path)
    except BaseException:  # it has crashed, or it is in mid-reply
        worker.stop()
        raise
    _idle.append(worker)
    if isinstance(reply, str):
        raise UnreadableImageError(reply)
    return reply


@atexit.register
def stop_workers() -> None:
    with suppress(IndexError):
        while True:
            _idle.pop().stop()


def _serve() -> None:
    warnings.simplefilter("ignore")
    with os.fdopen(os.dup(1), "wb") as replies, tempfile.TemporaryFile() as complaints:
        for stream in (1, 2):
            os.dup2(complaints.fileno(), stream)
        replies.write(READY)
        replies.flush()
        for line in sys.stdin.buffer:
            faulthandler.dump_traceback_later(SECONDS_FOR_A_FILE, exit=True)
            before = os.fstat(2).st_size
            try:
                pixels = read_dicom(json.loads(line), isolated=True)
                if os.fstat(2).st_size > before:  # GDCM's only sign that it has made pixels up
                    raise UnreadableImageError(DAMAGED)
                reply = f"{json.dumps(pixels.shape)}\n".encode() + pixels.tobytes()
            except UnreadableImageError as error:
                reply = f"{json.dumps(str(error))}\n".encode()
            faulthandler.cancel_dump_traceback_later()
            replies.write(reply)
            replies.flush()


if __name__ == "__main__":
    _serve()
