"""Reading the finished `lbfgs` run from which another is fine-tuned."""

from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError

from fed_protocol.run_format import AUDIT, RunConfig
from fedsift_base.errors import InputError
from noisy_learning.arrays import Arrays


def read_probe_file(run: Path, name: str) -> Arrays:
    try:
        return safetensors.numpy.load_file(run / name)
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"The probe's {run / name} is missing or damaged. `fedsift resume` finishes a run."
        ) from error


def read_audit(run: Path, run_id: str) -> Arrays:
    """What judges the labels. Another probe's would change the targets in mid-run."""
    if not (run / RunConfig.FILE).is_file() or RunConfig.read(run).run_id != run_id:
        raise InputError(f"{run} no longer holds the probe that this run tunes. Put it back there.")
    return read_probe_file(run, AUDIT)
