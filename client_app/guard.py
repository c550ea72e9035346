"""What a deployed client takes from the coordinator's job, and what it says when it fails."""

import logging
import os
import re
import traceback
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from flwr.app import Context, Error, Message

from client_app.node import RefusalError, is_deployed
from fed_protocol.job import Job
from fed_protocol.messages import DECLINED
from fedsift_base.registry import is_import_path

log = logging.getLogger("flwr")  # the one that a node's process shows


def vetted(job: str, context: Context) -> str:
    """Return the job as this node is willing to run it."""
    if not is_deployed(context):
        return job
    config = context.node_config
    return _vetted(job, str(config.get("allow-imports", "")), str(config.get("device", "auto")))


@lru_cache(maxsize=1)
def _vetted(text: str, allowed: str, device: str) -> str:
    job = Job.model_validate_json(text)
    if not re.fullmatch(r"[0-9a-f]{1,32}", job.run_id):  # it names a folder here
        raise RefusalError("The run's id is malformed.")
    for name in (job.settings.method, job.settings.model):
        if is_import_path(name) and name not in map(str.strip, allowed.split(",")):
            raise RefusalError(f"{name} is not in this client's allow-imports.")
    own = {
        "scene": "",
        "out": "",
        "init-weights": "random",
        "device": device,
        "threads": min(job.settings.threads, os.cpu_count() or 1),
    }
    return job.model_copy(update={"settings": job.settings.changed(own)}).model_dump_json()


def discreetly(
    message: Message, context: Context, answer: Callable[[Message, Context], Message]
) -> Message:
    """An exception's text may quote a sample, a label or a file name, so it stays here."""
    if not is_deployed(context):
        return answer(message, context)
    try:
        return answer(message, context)
    except RefusalError as refusal:
        log.warning("Refused a request: %s", refusal)
        reason = f"refused: {refusal}"
    except Exception as error:
        log.exception("A request failed. The coordinator learns only the error's type and place.")
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        reason = f"failed with {type(error).__name__} at {place}; its own log has the details"
    return Message(Error(DECLINED, reason), reply_to=message)
