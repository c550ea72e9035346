"""What a process keeps between the messages of one run, and the client that operations see."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TypeVar

import torch
from flwr.app import Context, Message

from client_app.budget import Budget
from client_app.masking import Vault
from client_app.policy import Policy, vetted
from client_app.refusal import RefusalError
from client_app.state import FINISHED, PREPARED, OwnRun, StateStore
from fed_protocol import messages as m
from fed_protocol.job import Job
from fed_protocol.local_client import LocalClient
from fed_protocol.probe import read_audit
from fed_protocol.run_format import FROZEN_WEIGHTS, MASKING
from fed_protocol.settings import Settings
from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.schema.agreement import differences
from noisy_data.schema.doubts import column_doubts
from noisy_data.schema.task import Ints, Task
from noisy_data.storage.shard import Shard, open_shard
from noisy_learning.arrays import Arrays, ArraySpec
from noisy_learning.backbones.shards import embedded
from noisy_learning.backbones.spec import Backbone
from noisy_learning.data.samples import Samples
from noisy_learning.fine_tuning.targets import JudgedSamples
from noisy_learning.linear.features import Floats
from noisy_learning.methods.base import Progress, State
from noisy_learning.privacy.accounting import Release
from noisy_learning.privacy.dp_sgd import sampled_sum, train_privately
from noisy_learning.training.devices import resolve_device
from noisy_learning.training.learner import GradientHook, Learner, Visit
from noisy_learning.training.network import Network

EMBEDDINGS = "embeddings"  # a deployed client's cache, beside its runs
Kind = TypeVar("Kind", bound=Samples)


class Session:
    """In simulation one process serves many nodes: they share the model, and nothing else."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.device = resolve_device(job.settings.device)
        self._nodes: dict[int, Node] = {}
        self._learner: Learner | None = None
        self._backbones: dict[object, Backbone] = {}

    def node(self, context: Context) -> "Node":
        if context.node_id not in self._nodes:
            self._nodes[context.node_id] = Node(self, Policy.of(context, self.job.settings))
        return self._nodes[context.node_id]

    def backbone(self, policy: Policy) -> Backbone | None:
        key = policy.deployed, policy.backbones  # finding it takes a checksum of its files
        if self.job.backbone and key not in self._backbones:
            self._backbones[key] = policy.backbone(self.job.backbone)
        return self._backbones.get(key)

    @cached_property
    def summary_spec(self) -> Mapping[str, ArraySpec]:
        return self.job.method().summary_spec()

    def network(self) -> Network:
        return self.job.blueprint().network(self.job.method(), self.job.settings.seed, self.device)

    def learner(self, frozen: Path) -> Learner:
        def make_network() -> Network:
            network = self.network()
            if not network.load_frozen(frozen, job.frozen):
                raise RefusalError("It lacks the model's frozen weights, which need a state-dir.")
            return network

        job = self.job
        if self._learner is None:
            optimizer = job.update().optimizer
            self._learner = Learner(job.method(), make_network, optimizer, job.settings.seed)
        return self._learner


class Node:
    """One client's data and state, for as long as the run."""

    def __init__(self, session: Session, policy: Policy) -> None:
        self.session, self.policy, job = session, policy, session.job
        policy.check_run(job.settings)
        self.shard = open_shard(policy.shard)
        policy.check_size(self.shard.manifest.size)
        self.backbone = session.backbone(policy)
        self._probe = self._own_probe() if job.trains_on_targets else None
        states, self.own_run, self.log_folder = policy.state_dir, None, None
        self.frozen = Path(job.settings.out) / FROZEN_WEIGHTS
        if states and policy.deployed:
            self.log_folder = states / job.run_id
            self.own_run = OwnRun(states / job.run_id, job, self.shard)
            states, self.frozen = self.own_run.states, self.own_run.frozen
        self._folder = folder = states and states / self.shard.manifest.name / job.run_id
        self._records = policy.privacy_dir if policy.deployed else folder
        self.stores = {
            m.METHOD_STATE: StateStore(folder, session.device),
            m.STRATEGY_STATE: StateStore(folder and folder / m.STRATEGY_STATE, session.device),
        }
        if job.matrices:  # on one machine, waiting for the disk would slow every step
            own, durable = folder and folder / m.LINK_STATE, policy.deployed or not job.stepwise
            self.stores[m.LINK_STATE] = StateStore(own, torch.device("cpu"), durable=durable)

    @property
    def learner(self) -> Learner:
        return self.session.learner(self.frozen)

    @cached_property
    def vault(self) -> Vault:
        if not (self._folder and self._records):
            raise RefusalError(
                "It keeps keys for this run, so the node's config needs a state-dir."
            )
        name = self.policy.name or self.shard.manifest.name
        return Vault(self._folder / MASKING, self._records, self.policy, self.session.job, name)

    @cached_property
    def budget(self) -> Budget:
        return self.policy.budget(self.session.job.privacy, self._records)

    @cached_property
    def samples(self) -> Samples:
        if self._probe is None or self.backbone is None:
            return self._samples_of(self.shard, self.backbone, Samples)
        samples = self._samples_of(self.shard, self.backbone, JudgedSamples)
        samples.judge(
            self.shard, self._samples_of(self.shard, self.backbone.whole(), Samples), self._probe
        )
        return samples

    @cached_property
    def scored_samples(self) -> Samples:
        holdout = self.policy.holdout_of(self.shard)
        return self._samples_of(holdout, self.backbone, Samples) if holdout else self.samples

    def describe(self, committed: int) -> m.ClientFacts:
        """Drop what a broken round left behind, and say what is here."""
        for store in self.stores.values():
            store.forget(after=committed)
        saved = {name: last for name, store in self.stores.items() if (last := store.last_round())}
        job = self.session.job
        checksum, lacks_frozen = job.frozen, False
        if checksum and self.policy.deployed:  # the others read the run's own folder
            lacks_frozen = not self.session.network().load_frozen(self.frozen, checksum)
        own: dict[str, object] = {"saved": saved, "lacks_frozen": lacks_frozen}
        if job.settings.secure_aggregation or job.settings.epsilon:
            self._compare_with_the_run()
        if job.settings.epsilon:
            own["spent"] = {name: release.steps for name, release in self.budget.entries()}
        return self.policy.facts(self.shard, job.privacy).model_copy(update=own)

    def _compare_with_the_run(self) -> None:
        """The server cannot, as it is not told this client's statistics."""
        own, agreed = self.policy.shareable(self.shard), self.session.job.task
        if self.policy.deployed and (found := differences(own, agreed)):
            log.warning("This client %s.", ", and ".join(found))
            raise RefusalError("Its data do not fit the run's. Its own log says how.")
        tasks = {"this client": own, "all clients together": agreed}
        for doubt in column_doubts(tasks) if self.policy.deployed else ():
            log.warning("%s", doubt.message)

    def _own_probe(self) -> Arrays:
        """A deployed client reads its own copy of the probe, never a path that it is told."""
        job, states = self.session.job, self.policy.state_dir
        if not self.policy.deployed:
            return read_audit(Path(job.settings.fine_tune), job.probe)
        lacks = "It has no finished copy of the probe. Train the probe again, with this client."
        if states is None:
            raise RefusalError(lacks)
        try:
            return read_audit(states / job.probe, job.probe)
        except InputError as error:
            log.warning("%s", error)  # it names this machine's folders
            raise RefusalError(lacks) from error

    def _samples_of(self, shard: Shard, backbone: Backbone | None, kind: type[Kind]) -> Kind:
        job, device, states = self.session.job, self.session.device, self.policy.state_dir
        cache = states / EMBEDDINGS if states and self.policy.deployed else None
        shard = embedded(shard, backbone, device, job.settings.precision, cache)
        task = job.task.embedded(backbone.spec.output_width) if backbone else job.task
        return kind(shard, task, job.augmentation(), device)


class Responder(LocalClient):
    """A node as it answers one message. It notes what must go along with the reply."""

    def __init__(self, node: Node, message: Message, release: Release | None) -> None:
        self.job, self.release = node.session.job, release
        self.progress = Progress(round_of(message), self.job.horizon)
        self.is_deployed = node.policy.deployed
        self.summary = {}
        self.saved: set[str] = set()
        self._node, self._message, self._round = node, message, self.progress.round
        self._states = node.stores[m.METHOD_STATE]

    @property
    def samples(self) -> Samples:
        return self._node.samples

    @property
    def shard(self) -> Shard:
        return self._node.shard

    @property
    def shareable_task(self) -> Task:
        return self._node.policy.shareable(self.shard)

    def train(self, weights: Arrays, hook: GradientHook | None = None) -> tuple[Arrays, float]:
        visit, settings = self._visit(weights, self._states.before(self._round)), self.job.settings
        if settings.epsilon:
            assert self.release is not None
            batch = max(self.release.sample_rate * m.read_values(self._message)[m.SIZE], 1)
            return train_privately(self._node.learner, visit, self.release, batch, hook), 0.0
        trained = self._node.learner.train(visit, settings.local_epochs, settings.batch_size, hook)
        self._save(m.METHOD_STATE, FINISHED, trained.state)
        self.summary = trained.summary
        return trained.weights, trained.loss

    def gradient(self, weights: Arrays, epoch: int, start: int, count: int) -> tuple[Arrays, float]:
        self._node.policy.check_chunk(start, count, len(self.samples))
        visit = self._visit(weights, self._states.during(self._round))
        return self._node.learner.gradient(visit, epoch, start, count)

    def clipped_gradient(self, weights: Arrays) -> Arrays:
        assert self.release is not None
        return sampled_sum(self._node.learner, self._visit(weights, {}), self.release.sample_rate)

    def score(self, weights: Arrays) -> tuple[int, float, float]:
        network, samples = self._node.learner.network, self._node.scored_samples
        network.load(weights)
        return len(samples), *samples.score(network.module)

    def predictions(self, weights: Arrays) -> tuple[Floats, Ints]:
        network = self._node.learner.network
        network.load(weights)
        return self._node.scored_samples.predictions(network.module)

    def prepare(self, weights: Arrays) -> None:
        visit = self._visit(weights, self._states.before(self._round))
        self._save(m.METHOD_STATE, PREPARED, self._node.learner.prepare(visit))

    def summarise(self, weights: Arrays) -> None:
        visit = self._visit(weights, self._states.during(self._round))
        state, self.summary = self._node.learner.summarise(visit)
        self._save(m.METHOD_STATE, FINISHED, state)

    def load_state(self) -> State:
        return self._strategy_states().before(self._round + 1)

    def save_state(self, state: State) -> None:
        self._strategy_states()
        self._save(m.STRATEGY_STATE, FINISHED, state)

    def load_memory(self) -> Arrays:
        """That of the transforms."""
        state = self._node.stores[m.LINK_STATE].before(self._round + 1)
        return {name: tensor.numpy() for name, tensor in state.items()}

    def save_memory(self, memory: Arrays) -> None:
        self._save(
            m.LINK_STATE, FINISHED, {name: torch.from_numpy(a) for name, a in memory.items()}
        )

    def _strategy_states(self) -> StateStore:
        """The store, without the rounds whose reply the server did not take."""
        store = self._node.stores[m.STRATEGY_STATE]
        store.forget(after=m.read_values(self._message)[m.STATE_ROUND], before=self._round)
        return store

    def _save(self, store: str, stage: int, state: State) -> None:
        if self._node.stores[store].save((self._round, stage), state):
            self.saved.add(store)

    def _visit(self, weights: Arrays, state: State) -> Visit:
        name, advice = self._node.shard.manifest.name, m.read_notes(self._message)
        return Visit(name, self.samples, weights, state, advice, self.progress)


def round_of(message: Message) -> int:
    return int(m.read_values(message)[m.ROUND])


def node_for(message: Message, context: Context) -> Node:
    job = m.read_values(message).get(m.JOB) or _job_from_run_config(context)
    return _session(vetted(job, context)).node(context)


@lru_cache(maxsize=1)
def _session(job: str) -> Session:
    return Session(Job.model_validate_json(job))


def _job_from_run_config(context: Context) -> str:
    """Serve a ServerApp other than ours, which sends no job."""
    known = {field.alias for field in Settings.model_fields.values()}
    settings = Settings.parse({k: v for k, v in context.run_config.items() if k in known})
    return Job(
        run_id=str(context.run_id),
        launch_id="",
        settings=settings,
        task=open_shard(Policy.of(context, settings).shard).manifest.task,
        horizon=settings.rounds,
        stepwise=False,
    ).model_dump_json()
