"""The ClientApp: its answer to each kind of message, and what it says when it fails."""

import logging
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from client_app import replying
from client_app.policy import Policy, is_deployed
from client_app.refusal import RefusalError
from client_app.sent_log import note_sent
from client_app.session import Node, node_for, round_of
from fed_protocol import messages as m
from fed_protocol.run_format import HOLDOUT, TRAINING, Calibration, ClientScores
from fed_protocol.settings import Settings
from fed_protocol.transport.stream.client import StreamClient
from fedsift_base.events import Event, subscribed
from noisy_data.storage.shard import open_shard
from noisy_learning.linear.record import labels_of
from noisy_learning.metrics.counts import exact_scores, probabilities_of
from noisy_learning.training.devices import strict_float32, torch_threads

APP_PATH = "client_app.app:app"

log = logging.getLogger("flwr")  # the one that a node's process shows


def reporting_failure(
    message: Message, context: Context, answer: Callable[[Message, Context], Message]
) -> Message:
    """An exception's text may quote a sample or a file name, so a deployed client keeps it."""
    try:
        return answer(message, context)
    except Exception as error:
        frame, kind = traceback.extract_tb(error.__traceback__)[-1], type(error).__name__
        code = m.DECLINED
        if not is_deployed(context):
            place = f'File "{frame.filename}", line {frame.lineno}, in {frame.name}'
            cause = " ".join(str(error).split())
            code, reason = m.RAISED, f"{kind}: {cause} ({place})\n{traceback.format_exc()}"
        elif isinstance(error, RefusalError):
            log.warning("Refused a request: %s", error)
            code, reason = m.REFUSED, f"refused: {error}"
        else:
            log.exception("A request failed. The coordinator learns only its type and place.")
            place = f"{Path(frame.filename).name}:{frame.lineno}"
            reason = f"failed with {kind} at {place}; its own log has the details"
    return Message(Error(code, reason), reply_to=message)


def _describe(node: Node, message: Message) -> RecordDict:
    return m.to_facts(node.describe(round_of(message)))


def _keep_frozen(node: Node, message: Message) -> RecordDict:
    if node.own_run:
        node.own_run.keep_frozen(m.read_values(message, m.ARRAYS)[m.ARRAYS])
    return RecordDict()


def _finish(node: Node, message: Message) -> RecordDict:
    if node.own_run:
        node.vault.clear()
        node.learner.network.load(m.read_arrays(message))
        audit, name = m.read_arrays(message, m.AUDIT), node.policy.name or node.shard.manifest.name
        audit |= labels_of(audit, name, node.shard, node.session.job.task)
        calibration = Calibration.model_validate_json(m.read_values(message)[m.CALIBRATION])
        node.own_run.keep(node.learner.network.named_weights(), audit, calibration)
        node.own_run.keep_scores(_own_scores(node, calibration.temperature))
    return RecordDict()


def _own_scores(node: Node, temperature: float) -> ClientScores:
    logits, labels = node.scored_samples.predictions(node.learner.network.module)
    probabilities, classes = probabilities_of(logits, temperature), node.session.job.task.classes
    part = HOLDOUT if node.policy.holdout_of(node.shard) else TRAINING
    return ClientScores.of(exact_scores(probabilities, labels, classes), part)


HANDLERS: dict[str, Callable[[Node, Message], RecordDict]] = {
    m.DESCRIBE: _describe,
    m.FROZEN: _keep_frozen,
    m.FINISH: _finish,
    m.ENROL: replying.enrol,
    m.UNMASK: replying.unmask,
    **dict.fromkeys(m.OPERATION_TYPES, replying.operate),
}

app = ClientApp(mods=[reporting_failure])


@app.query("node")
def _node(message: Message, context: Context) -> Message:
    partitions = context.node_config.get("num-partitions")
    asked = message.content.config_records.get(m.CONFIG, ConfigRecord())
    facts = m.NodeFacts(
        partitions=None if partitions is None else int(partitions), has_shard=is_deployed(context)
    )
    if m.PROBE in asked or not facts.has_shard:
        return Message(m.to_facts(facts), reply_to=message)
    run = m.RunPrivacy.model_validate_json(str(asked.get(m.PRIVACY, "{}")))
    policy = Policy.of(context, Settings())
    policy.check_run(run)
    shard = open_shard(policy.shard)
    policy.check_size(shard.manifest.size)
    content = m.to_facts(facts.model_copy(update={"client": policy.facts(shard, run)}))
    spent = {"epsilon": policy.budget(run, policy.privacy_dir).spent({})} if run.epsilon else {}
    note_sent(policy.state_dir and policy.state_dir / run.run_id, "describe", content, **spent)
    return Message(content, reply_to=message)


@app.query("stream")
def _stream(message: Message, context: Context) -> Message:
    """Serve a whole run from this process. Where to dial is the node's own choice."""

    def route(request: Message, context: Context) -> Message:
        is_node = request.metadata.message_type == m.NODE
        return (_node if is_node else _answer)(request, context)

    config = context.node_config
    if "stream" not in config or "root-certificates" not in config:
        raise RefusalError("Its node config has no stream to dial. Use --grid flower.")
    authority = Path(str(config["root-certificates"])).read_bytes()
    token = m.read_values(message)[m.TOKEN]
    stream = StreamClient(str(config["stream"]), authority, context.node_id, token)
    if ending := stream.serve(lambda request: reporting_failure(request, context, route)):
        return Message(Error(m.NODE_LOST, ending), reply_to=message)
    return Message(RecordDict(), reply_to=message)


def _show(event: Event) -> None:
    log.log(event.level, "%s", event)


def _answer(message: Message, context: Context) -> Message:
    node = node_for(message, context)
    shown = subscribed(_show) if node.policy.deployed else nullcontext()
    settings, device = node.session.job.settings, node.session.device
    with shown, torch_threads(settings.threads), strict_float32(settings.precision, device):
        content = HANDLERS[kind := message.metadata.message_type](node, message)
    if kind not in m.OPERATION_TYPES:
        note_sent(node.log_folder, kind.removeprefix("query."), content, round=round_of(message))
    return Message(content, reply_to=message)


for _message_type in HANDLERS:
    _category, *_action = _message_type.split(".")
    getattr(app, _category)(*_action)(_answer)
