"""The baseline, a Flower app as people write it: stock FedAvg, a Dataset and a DataLoader."""

import time
from functools import cache
from pathlib import Path

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

client = ClientApp()
server = ServerApp()


def make_model() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )


@cache
def mnist(root: str, train: bool) -> datasets.MNIST:
    steps = [transforms.ToTensor(), transforms.Normalize((0.1307,), (0.3081,))]
    return datasets.MNIST(root, train, transforms.Compose(steps))


@client.train()
def train(message: Message, context: Context) -> Message:
    data, node = mnist(str(context.run_config["root"]), True), context.node_config
    own = Subset(data, range(int(node["partition-id"]), len(data), int(node["num-partitions"])))
    model = make_model()
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=5e-4)
    for inputs, labels in DataLoader(own, 128, shuffle=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    metrics = MetricRecord({"num-examples": len(own)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    root, model, times = str(context.run_config["root"]), make_model(), []

    @torch.no_grad()
    def evaluate(server_round: int, arrays: ArrayRecord) -> MetricRecord:
        model.load_state_dict(arrays.to_torch_state_dict())
        batches = DataLoader(mnist(root, False), 128)
        right = sum(int((model(inputs).argmax(1) == labels).sum()) for inputs, labels in batches)
        times.append(time.perf_counter())
        return MetricRecord({"right": right})

    strategy = FedAvg(fraction_evaluate=0, min_available_nodes=10)
    rounds = int(context.run_config["rounds"])
    strategy.start(grid, ArrayRecord(model.state_dict()), rounds, evaluate_fn=evaluate)
    Path(root, "times").write_text(" ".join(map(str, times)))
