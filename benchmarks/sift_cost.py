"""The time of `sift`'s rounds over that of `ce`'s, on one core."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import fedsift
from benchmarks.cells import arguments, scene, table

TARGET = 1.4
ROUNDS = 3  # sift counts every sample in the last one, so a short run errs against it
TURNS = ("ce", "sift", "sift", "ce")  # a steady drift in the machine's speed cancels out


def rows(folder: Path) -> Iterator[list[str]]:
    for strategy in ("chunked", "weighted-fedavg"):
        seconds = dict.fromkeys(TURNS, 0.0)
        for method in TURNS:
            with tempfile.TemporaryDirectory(prefix="fedsift-") as out:
                settings = {"strategy": strategy, "method": method, "rounds": ROUNDS, "workers": 1}
                run = fedsift.run(scene=folder, out=out, **settings)
            seconds[method] += run.seconds / ROUNDS / TURNS.count(method)
        times = (f"{each:.1f} s" for each in seconds.values())
        yield [f"`{strategy}`", *times, f"{seconds['sift'] / seconds['ce']:.2f}"]


def main() -> None:
    args = arguments(__doc__).parse_args()
    folder = scene(args.work, "mnist", args.source, noise="global-sym=0.4")
    table(["Strategy", "`ce`", "`sift`", f"Ratio (target {TARGET})"], rows(folder))


if __name__ == "__main__":
    main()
