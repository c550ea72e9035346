import pytest
import torch
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp.strategy import FedAvg

from client_app.app import app
from client_app.state import FINISHED, PREPARED, StateStore
from fed_protocol import messages as m
from fed_protocol.settings import Settings
from fed_protocol.transport.local import LocalGrid
from fed_protocol.transport.workers import InProcess
from server_app.runner.preflight import make_plan


@pytest.fixture
def plan(small_scene):
    return make_plan(Settings.parse({"scene": small_scene, "batch-size": 8, "lr": 0.03}))


class WithRunConfig(InProcess):
    def __init__(self, run_config):
        super().__init__(app)
        self.run_config = run_config

    def submit(self, message, context):
        context.run_config.update(self.run_config)
        super().submit(message, context)


def test_flowers_own_fedavg_and_loop_train_our_clients(plan):
    runner = WithRunConfig(plan.job.settings.model_dump())

    with LocalGrid(runner, [{"partition-id": index} for index in range(4)]) as grid:
        result = FedAvg().start(grid, m.to_record(plan.network.weights()), num_rounds=4)

    assert result.evaluate_metrics_clientapp[4]["accuracy"] > 0.4


@pytest.mark.parametrize(
    ("config", "count", "refusal"),
    [
        ({}, 16, "does not answer gradient requests"),
        ({"allow-gradients": True}, 15, "no chunk under 16"),
        ({"allow-gradients": True}, 9999, "outside"),
        ({"allow-gradients": "false"}, 16, "true or false"),
    ],
)
def test_a_deployed_client_enforces_its_own_limits(config, count, refusal, plan, small_scene):
    values = {m.JOB: plan.job.model_dump_json(), m.ROUND: 1, "epoch": 0, "start": 0, "count": count}
    content = {m.ARRAYS: m.to_record(plan.network.weights()), m.CONFIG: ConfigRecord(values)}

    with LocalGrid(InProcess(app), [{"shard": str(small_scene / "client-0"), **config}]) as grid:
        request = Message(RecordDict(content), grid.get_node_ids()[0], m.GRADIENT)
        (reply,) = grid.send_and_receive([request])

    assert refusal in reply.error.reason


def test_a_run_id_cannot_lead_a_deployed_client_out_of_its_folder(plan, small_scene, tmp_path):
    job = plan.job.model_copy(update={"run_id": "../outside"})
    content = RecordDict({m.CONFIG: ConfigRecord({m.JOB: job.model_dump_json(), m.ROUND: 0})})
    node = {"shard": str(small_scene / "client-0"), "state-dir": str(tmp_path / "state")}

    with LocalGrid(InProcess(app), [node]) as grid:
        (reply,) = grid.send_and_receive([Message(content, grid.get_node_ids()[0], m.DESCRIBE)])

    assert "malformed" in reply.error.reason
    assert list(tmp_path.iterdir()) == []


def test_a_client_loads_its_latest_state_at_or_before_the_committed_round(tmp_path):
    store = StateStore(tmp_path, torch.device("cpu"))
    for stamp in [(1, FINISHED), (2, FINISHED), (5, PREPARED), (5, FINISHED)]:
        store.save(stamp, {"stamp": torch.tensor(stamp)})

    assert store.before(5)["stamp"].tolist() == [2, FINISHED]
    assert store.during(5)["stamp"].tolist() == [5, PREPARED]
    assert store.before(6)["stamp"].tolist() == [5, FINISHED]
    store.forget(after=4)
    assert [path.name for path in tmp_path.iterdir()] == ["2-1.safetensors"]
