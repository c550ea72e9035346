"""What a process keeps between the messages of one run."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from flwr.app import Context, Message

from client_app.guard import vetted
from client_app.node import Node
from client_app.own_run import OwnRun
from client_app.state_store import StateStore
from fed_protocol import messages
from fed_protocol.job import Job
from fed_protocol.settings import Settings
from noisy_data.storage.shard import Shard, open_shard
from noisy_learning.data.samples import Samples
from noisy_learning.methods.base import Progress, State
from noisy_learning.training.devices import resolve_device
from noisy_learning.training.learner import Learner, Visit


class Session:
    """In simulation one process serves many nodes: they share the model, and nothing else."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.device = resolve_device(job.settings.device)
        self.update = job.update()
        self._clients: dict[int, LocalClient] = {}

    @cached_property
    def learner(self) -> Learner:
        method, blueprint, seed = self.job.method(), self.job.blueprint(), self.job.settings.seed
        return Learner(method, lambda: blueprint.network(method, seed, self.device), seed)

    def client(self, context: Context) -> "LocalClient":
        if context.node_id not in self._clients:
            node = Node.of(context, self.job.settings)
            shard = open_shard(node.shard)
            node.check_size(shard.manifest.size)
            states, own_run = node.state_dir, None
            if states and node.deployed:
                own_run = OwnRun(states / self.job.run_id, self.job, shard)
                states = own_run.states
            store = StateStore(
                states and states / shard.manifest.name / self.job.run_id, self.device
            )
            self._clients[context.node_id] = LocalClient(self, node, shard, store, own_run)
        return self._clients[context.node_id]


@dataclass
class LocalClient:
    session: Session
    node: Node
    shard: Shard
    store: StateStore
    own_run: OwnRun | None

    @cached_property
    def samples(self) -> Samples:
        return self._samples_of(self.shard)

    @cached_property
    def scored_samples(self) -> Samples:
        holdout = self.node.holdout_of(self.shard)
        return self._samples_of(holdout) if holdout else self.samples

    def _samples_of(self, shard: Shard) -> Samples:
        job = self.session.job
        return Samples(shard, job.task, job.augmentation(), self.session.device)

    def visit(self, message: Message, state: State) -> Visit:
        return Visit(
            client=self.shard.manifest.name,
            samples=self.samples,
            weights=messages.read_arrays(message),
            state=state,
            advice=messages.read_notes(message),
            progress=Progress(round_of(message), self.session.job.horizon),
        )


def round_of(message: Message) -> int:
    return int(messages.read_values(message)[messages.ROUND])


def client_for(message: Message, context: Context) -> LocalClient:
    job = messages.read_values(message).get(messages.JOB) or _job_from_run_config(context)
    return _session(vetted(job, context)).client(context)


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
        task=open_shard(Node.of(context, settings).shard).manifest.task,
        horizon=settings.rounds,
        stepwise=False,
    ).model_dump_json()
