"""A client's answer to each kind of message."""

from flwr.app import Message, MetricRecord, RecordDict

from client_app.session import LocalClient, round_of
from client_app.state_store import FINISHED, PREPARED
from fed_protocol import messages as m
from noisy_learning.arrays import Arrays, add_weighted, mean_of


def describe(client: LocalClient, message: Message) -> RecordDict:
    client.store.forget_after(round_of(message))
    return m.to_facts(client.node.facts(client.shard))


def finish(client: LocalClient, message: Message) -> RecordDict:
    if client.own_run:
        network = client.session.learner.network
        network.load(m.read_arrays(message))
        client.own_run.keep(network.named_weights())
    return RecordDict()


def train(client: LocalClient, message: Message) -> RecordDict:
    session, number = client.session, round_of(message)
    trained = session.learner.train(
        client.visit(message, client.store.before(number)),
        session.update.optimizer,
        session.job.settings.local_epochs,
        session.job.settings.batch_size,
        proximal=m.read_values(message).get(m.PROXIMAL, 0.0),
    )
    client.store.save((number, FINISHED), trained.state)
    reply = _reply(len(client.samples), trained.loss, {m.ARRAYS: trained.weights})
    if trained.summary:
        reply[m.NOTES] = m.to_notes(trained.summary)
    return reply


def prepare(client: LocalClient, message: Message) -> RecordDict:
    number = round_of(message)
    state = client.session.learner.prepare(client.visit(message, client.store.before(number)))
    client.store.save((number, PREPARED), state)
    return RecordDict()


def summarise(client: LocalClient, message: Message) -> RecordDict:
    number = round_of(message)
    visit = client.visit(message, client.store.during(number))
    state, summary = client.session.learner.summarise(visit)
    client.store.save((number, FINISHED), state)
    return RecordDict({m.NOTES: m.to_notes(summary)})


def gradient(client: LocalClient, message: Message) -> RecordDict:
    slope, loss, count = _chunk(client, message)
    return _reply(count, loss, {m.SLOPE: slope})


def handoff(client: LocalClient, message: Message) -> RecordDict:
    """Add a chunk to the running sums and hand them on or, as the host, take the step."""
    config = m.read_values(message)
    slope, loss, count = _chunk(client, message)
    total = _writable(message, m.SLOPE)
    add_weighted(total, slope, count)
    so_far = config[m.RUNNING_COUNT]
    loss = (config[m.RUNNING_LOSS] * so_far + loss * count) / (so_far + count)
    count += so_far
    if m.STEP_AT not in config:
        return _reply(count, loss, {m.SLOPE: total})
    carried = _writable(message, m.CARRIED)
    weights = client.session.update.step(
        m.read_arrays(message), mean_of(total, count), carried, config[m.STEP_AT]
    )
    return _reply(count, loss, {m.ARRAYS: weights, m.CARRIED: carried})


def evaluate(client: LocalClient, message: Message) -> RecordDict:
    """Score the model on the held-out part, or else on the shard. Their labels may be wrong."""
    network = client.session.learner.network
    network.load(m.read_arrays(message))
    accuracy, loss = client.scored_samples.score(network.module)
    metrics = {m.EXAMPLES: len(client.scored_samples), m.ACCURACY: accuracy, m.LOSS: loss}
    return RecordDict({m.METRICS: MetricRecord({**metrics})})


def _chunk(client: LocalClient, message: Message) -> tuple[Arrays, float, int]:
    config = m.read_values(message)
    start, count = config[m.START], config[m.COUNT]
    client.node.check_chunk(start, count, len(client.samples))
    visit = client.visit(message, client.store.during(round_of(message)))
    return *client.session.learner.gradient(visit, config[m.EPOCH], start, count), count


def _writable(message: Message, key: str) -> Arrays:
    arrays = m.read_arrays(message, key) if key in message.content else {}
    return {name: array.copy() for name, array in arrays.items()}


def _reply(count: int, loss: float, records: dict[str, Arrays]) -> RecordDict:
    reply = RecordDict({key: m.to_record(arrays) for key, arrays in records.items()})
    reply[m.METRICS] = MetricRecord({m.EXAMPLES: count, m.LOSS: loss})
    return reply
