"""A run's rounds as TensorBoard scalars, written as each is committed."""

import importlib.util
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fed_protocol.run_format import RoundMetrics, read_metrics
from fedsift_base.errors import InputError, RunError
from fedsift_base.files import write_errors
from server_app.runner.preflight import Plan

EVENTS = "tensorboard"


def check_tensorboard(plan: Plan) -> None:
    if not plan.job.settings.tensorboard:
        return
    if plan.federation.scene is None:
        raise InputError(
            "A deployment writes no TensorBoard events. Leave out --tensorboard; "
            "`fedsift report` also reads a run that is still going."
        )
    if importlib.util.find_spec("tensorboard") is None:
        raise InputError("--tensorboard needs TensorBoard: pip install 'fedsift[tensorboard]'.")


@contextmanager
def open_tensorboard(
    plan: Plan, run: Path, committed: int
) -> Iterator[Callable[[RoundMetrics], None]]:
    """Yield what logs a round. The events start afresh from the metrics, so none stands twice."""
    if not plan.job.settings.tensorboard:
        yield lambda line: None
        return
    from torch.utils.tensorboard import SummaryWriter

    def show(line: RoundMetrics) -> None:
        for tag, value in _scalars(line).items():
            writer.add_scalar(tag, value, line.round)
        writer.flush()

    shutil.rmtree(run / EVENTS, ignore_errors=True)
    with write_errors(run / EVENTS, RunError):
        writer = SummaryWriter(str(run / EVENTS))
    with writer:
        for line in read_metrics(run, committed):
            show(line)
        yield show


def _scalars(line: RoundMetrics) -> dict[str, float]:
    own = {name: value for name, value in line if isinstance(value, int | float)}
    del own["round"]
    reports = {
        f"{name}/{who}": value for who, each in line.reports.items() for name, value in each.items()
    }
    return {**own, "clients": len(line.clients), **reports}
