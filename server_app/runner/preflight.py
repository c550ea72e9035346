"""Everything that can be checked before a run starts, with all problems listed at once."""

import logging
import math
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from fed_protocol.job import Job
from fed_protocol.run_format import RunConfig
from fed_protocol.settings import Settings
from fedsift_base.errors import InputError, noting, raise_all
from fedsift_base.options import format_options, parse_options
from fedsift_base.registry import look_up
from noisy_data.schema.doubts import log_scene_doubts
from noisy_data.schema.task import Task
from noisy_data.storage.scene import Scene, open_scene
from noisy_data.storage.shard import Shard
from noisy_data.storage.shard_folder import ShardFolder, is_shard_folder, open_shard_folder
from noisy_learning.backbones.finding import locate, resolve
from noisy_learning.backbones.shards import embedded
from noisy_learning.backbones.spec import Backbone
from noisy_learning.compression import Shapes
from noisy_learning.methods import METHODS
from noisy_learning.methods.base import Method
from noisy_learning.models import MODELS
from noisy_learning.models.norm import has_batch_norm
from noisy_learning.training.devices import resolve_device
from noisy_learning.training.network import Network
from server_app.runner import opening, privacy
from server_app.runner.defaults import with_data_defaults
from server_app.runner.fine_tuning import Probe
from server_app.runner.trials import changes_frozen, try_model, try_summary
from strategies import PRIVATE_STRATEGIES, STRATEGIES
from strategies.engine.base import RoundStrategy
from strategies.engine.loop import clients_a_round
from strategies.private.sgd import PrivateSGD

IMPORTED_SIDE = 64

log = logging.getLogger("fedsift")


@dataclass(frozen=True)
class Federation:
    """Who trains, and on what: read from a scene or, in a deployment, learnt from the clients."""

    task: Task
    clients: int
    test: Shard | None
    checksum: str  # of the data that the server can see
    scene: Scene | ShardFolder | None = None
    samples: int | None = None  # at the clients that are there
    run_id: str = ""  # if the clients have been told one
    sizes: Mapping[str, int] = field(default_factory=dict)  # noised, of the shards at hand

    @property
    def shards(self) -> list[Shard]:
        """The clients' shards that are at hand: none in a deployment."""
        return self.scene.clients if self.scene else []


Gather = Callable[[], Federation]


@dataclass(frozen=True)
class Plan:
    """A run that is fit to start. The job's settings are complete: no default is left open."""

    job: Job
    federation: Federation
    strategy: RoundStrategy
    network: Network  # the server's own, with the first weights
    backbone: Backbone | None

    @property
    def scene(self) -> Scene | ShardFolder:
        assert self.federation.scene is not None, "a deployment has no scene"
        return self.federation.scene

    def embedded(self, shard: Shard) -> Shard:
        return embedded(shard, self.backbone, self.network.device, self.job.settings.precision)

    def warn(self) -> None:
        batch_norm = self.job.settings.norm == "batch" and has_batch_norm(self.network.module)
        if self.job.stepwise and batch_norm:
            log.warning("BatchNorm over one client's chunk can collapse. --norm group is safer.")


def make_plan(
    settings: Settings,
    run_id: str = "",
    gather: Gather | None = None,
    stored: RunConfig | None = None,
) -> Plan:
    """Check a new run or, given its id and its `stored` config, one that is resumed."""
    problems = list(privacy.idle_settings(settings))
    with noting(problems):
        federation = None if gather else _from_scene(settings.scene)
    with noting(problems):
        kind = _strategy_class(settings)
        if "strategy" in settings.given():  # otherwise the data decides which it is
            parse_options(kind.Options, settings.strategy_options, settings.strategy)
    with noting(problems):
        look_up("method", settings.method, METHODS)
    with noting(problems):
        probe = None if stored else Probe.of(settings)
    with noting(problems):
        if settings.model != "auto" and not settings.fine_tune:
            look_up("model", settings.model, MODELS)
    with noting(problems):
        device = resolve_device(settings.device)
    raise_all(problems)
    if gather:  # only now, as it waits for the clients
        federation = gather()
    assert federation is not None
    if probe:
        settings = probe.complete(settings)
    elif not stored:
        settings = with_data_defaults(settings, federation.task)
    if settings.epsilon and not gather:
        federation = _noised(federation, settings, stored)
    kind = _strategy_class(settings)
    options = parse_options(kind.Options, settings.strategy_options, settings.strategy)
    settings = Settings.parse({**_defaults(kind, settings), **settings.given()})
    backbone = _backbone(settings, federation, stored, probe)
    job = Job(
        run_id=run_id or federation.run_id or secrets.token_hex(8),
        launch_id=secrets.token_hex(8),
        settings=settings,
        task=federation.task,
        horizon=stored.horizon if stored else settings.rounds,
        stepwise=kind.stepwise,
        backbone=backbone.spec if backbone else None,
        probe=probe.config.run_id if probe else stored.probe if stored else "",
    )
    _check_inputs(job)
    scene = federation.scene.folder if federation.scene else ""
    job = _completed(job, {"scene": scene, "strategy-options": format_options(options)})
    method = job.method()
    strategy = kind(job, method, options)
    raise_all(_refusals(strategy, method, federation.clients))
    frozen = stored.frozen if stored and run_id else ""
    job = job.model_copy(update={"splines": strategy.spline_columns()})
    blueprint = replace(job.blueprint(), holds_frozen=bool(not run_id or frozen))
    blueprint = probe.starting(blueprint, backbone) if probe else blueprint
    network = blueprint.network(method, settings.seed, device, initial=not run_id)
    try_model(blueprint, network)
    raise_all(privacy.noising_refusals(strategy, method, network))
    if not run_id and changes_frozen(blueprint, network):
        blueprint = replace(blueprint, holds_frozen=False)
        network = blueprint.network(method, settings.seed, device, initial=True)
    frozen = frozen if run_id else network.frozen_checksum()
    strategy.job = job = job.model_copy(
        update={"frozen": frozen, "matrices": _matrices(job, network)}
    )
    shards = federation.scene.clients if federation.scene else [federation.test]
    if not run_id and settings.method not in METHODS and shards[0] and not backbone:
        try_summary(job, network, max(filter(None, shards), key=lambda each: each.manifest.size))
    strategy.tensor_sizes = network.sizes
    return Plan(job, federation, strategy, network, backbone)


def _defaults(kind: type[RoundStrategy], settings: Settings) -> Mapping[str, object]:
    """Local DP-SGD takes the optimiser that suits noised steps, but not their pooled batch."""
    if not (settings.epsilon and kind.operations[0].only_trains):
        return kind.defaults()
    noised = {name: value for name, value in PrivateSGD.defaults().items() if name != "batch-size"}
    return {**noised, **kind.defaults()}


def _matrices(job: Job, network: Network) -> Shapes:
    if job.settings.compress == "none":
        return ()
    shapes = [shape or [1] for _, shape in network.layout()[: len(network.sizes)]]
    return tuple((rows, math.prod(rest)) for rows, *rest in shapes)


def _backbone(
    settings: Settings, federation: Federation, stored: RunConfig | None, probe: Probe | None
) -> Backbone | None:
    if probe:
        return probe.backbone(federation.task, settings.fine_tune_blocks)
    if stored:
        return locate(stored.backbone) if stored.backbone else None
    if not settings.backbone:
        return None
    # An import shrinks only larger images to its usual side, so a smaller one is the true size.
    task, side = federation.task, max(federation.task.shape[:2])
    return resolve(
        settings.backbone,
        "image" if task.input_type.is_image else "text",
        image_size=settings.backbone_size or None,
        data_side=side if side < IMPORTED_SIDE else None,
        samples=federation.samples,
    )


def _from_scene(folder: str) -> Federation:
    if not folder:
        raise InputError("No scene was given. Pass --scene a built scene, or a folder of shards.")
    scene: Scene | ShardFolder
    if is_shard_folder(path := Path(folder).resolve()):
        scene = open_shard_folder(path)
        task, checksum = scene.task, scene.checksum
    else:
        scene = open_scene(path)
        task, checksum = scene.test.manifest.task, scene.manifest.checksum
        log_scene_doubts(path, checksum)
    samples = sum(shard.manifest.size for shard in scene.clients)
    return Federation(task, len(scene.clients), scene.test, checksum, scene, samples)


def _noised(federation: Federation, settings: Settings, stored: RunConfig | None) -> Federation:
    if stored:
        return replace(federation, task=stored.task, sizes=stored.sizes)
    task = opening.from_shards(federation.shards, settings, federation.task, federation.test)
    sizes = opening.noised_sizes(federation.shards, settings)
    return replace(federation, task=task, sizes=sizes, samples=sum(sizes.values()))


def _strategy_class(settings: Settings) -> type[RoundStrategy]:
    name = settings.strategy
    kind = look_up("strategy", name, STRATEGIES | (PRIVATE_STRATEGIES if settings.epsilon else {}))
    if not (isinstance(kind, type) and issubclass(kind, RoundStrategy)):
        raise InputError(f"The strategy '{name}' must be a subclass of fedsift.RoundStrategy.")
    missing = sorted(kind.__abstractmethods__)
    if kind.train_round is RoundStrategy.train_round:
        hooks = ("aggregate_train", "configure_train")
        missing += [hook for hook in hooks if getattr(kind, hook) is getattr(RoundStrategy, hook)]
    if missing:
        raise InputError(f"The strategy '{name}' must define {', '.join(missing)}, or train_round.")
    return kind


def _check_inputs(job: Job) -> None:
    settings, inputs, problems = job.settings, job.model_task.input_type, []
    if not inputs.is_image and settings.model in MODELS.keys() - {"linear", "mlp"}:
        problems.append(f"--model {settings.model} is for images. For {inputs.noun}, use linear.")
    if not inputs.is_image and settings.augment not in ("auto", "none"):
        problems.append(f"--augment {settings.augment} is for images, not {inputs.noun}.")
    raise_all(problems)


def _completed(job: Job, known: dict[str, object]) -> Job:
    method = job.method()
    settings = Settings.parse({**method.defaults(), **job.settings.given(), **known})
    blueprint = job.model_copy(update={"settings": settings}).blueprint()
    norm = settings.norm
    if norm == "auto" and (job.stepwise or settings.epsilon):
        norm = "frozen" if blueprint.has_statistics() else "group"
    elif norm == "auto":
        norm = "batch"
    chosen = {
        "model": blueprint.name,
        "norm": norm,
        "method-options": format_options(method.options),
    }
    return job.model_copy(update={"settings": Settings.parse(settings.model_dump() | chosen)})


def _refusals(strategy: RoundStrategy, method: Method, clients: int) -> list[str]:
    settings = strategy.settings
    sampled = clients_a_round(clients, settings.fraction)
    reasons = [method.refusal() or strategy.refusal(sampled)]
    if settings.min_clients > sampled:
        reasons.append(
            f"--min-clients is {settings.min_clients}, but a round has only {sampled} client(s)."
        )
    if settings.compress != "none" and not strategy.operations[0].is_compressed:
        reasons.append(
            f"--compress is for local epochs and gradients, and {settings.strategy} asks for "
            f"{strategy.operations[0].name}. Leave it out."
        )
    reasons += privacy.masking_refusals(strategy, method, sampled)
    return [reason for reason in reasons if reason]
