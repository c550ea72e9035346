"""One cell of FedNoisy's Table 4 under the paper's protocol, and how much noise it memorises."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import fedsift
from benchmarks import cells
from noisy_data.storage.scene import open_scene
from noisy_data.synthesis.truth import read_true_labels

RECIPE = {"partition": "noniid-#label=3", "noise": "local-sym=0.3,0.5"}
PROTOCOL = {"strategy": "weighted-fedavg", "local_epochs": 5, "lr": 0.01}


def answers(run: Path, scene: Path) -> Iterator[list[str]]:
    """What the final model says of the samples that it was trained on."""
    model, opened = fedsift.load_model(run), open_scene(scene)
    truth = np.concatenate(read_true_labels(opened) or [])
    given = np.concatenate([shard.labels for shard in opened.clients])
    said = np.concatenate([model.probabilities(shard.inputs).argmax(1) for shard in opened.clients])
    for name, among in ("Right", given == truth), ("Wrong", given != truth):
        shares = ((said == labels)[among].mean() for labels in (given, truth))
        yield [name, f"{among.sum():,}", *(f"{share:.1%}" for share in shares)]


def main() -> None:
    parser = cells.arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1, help="of the scene and the training")
    arguments = parser.parse_args()
    scene = cells.scene(arguments.work, "mnist", arguments.source, seed=arguments.seed, **RECIPE)
    settings = PROTOCOL | {"rounds": arguments.rounds, "seed": arguments.seed}
    summary = cells.cell(arguments.work, scene, **settings)
    run = cells.run_folder(arguments.work, scene, **settings)
    print(f"Last 10: {summary.accuracy_last10:.2%}. Best: {summary.accuracy_best:.2%}.")
    headings = ["Label", "Samples", "Model says the given class", "Model says the true class"]
    cells.table(headings, answers(run, scene))
    page = arguments.work / f"paper-seed-{arguments.seed}.html"
    print(fedsift.report(run, out=page, force=True))


if __name__ == "__main__":
    main()
