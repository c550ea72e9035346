"""What a run's `device` and `precision` come to on this machine, where they were left at auto."""

from fed_protocol.job import Job
from noisy_learning.backbones.embedding import resolve_precision
from noisy_learning.training.devices import resolve_device, uses_bfloat16


def resolved_settings(job: Job, *, trains_here: bool) -> dict[str, str]:
    """With a backbone, the precision is that of its embeddings.

    Deployed clients each resolve their own, so their coordinator cannot say what it is.
    """
    device, found = resolve_device(job.settings.device), {}
    if job.settings.device == "auto":
        found["device"] = device.type
    if job.settings.precision == "auto" and trains_here:
        of_model = "bf16" if uses_bfloat16("auto", device) else "fp32"
        found["precision"] = resolve_precision("auto", device) if job.backbone else of_model
    return found
