"""The five strategies at equal samples seen: clean MNIST, three classes a client, four rounds."""

from benchmarks.cells import arguments, cell, scene, table

ROWS = [
    {"strategy": "chunked"},
    {"strategy": "semi-centralized"},
    {"strategy": "chunked", "order": "paper"},
    {"strategy": "weighted-fedavg"},
    {"strategy": "fedavg"},
    {"strategy": "cycle"},
]


def main() -> None:
    args = arguments(__doc__).parse_args()
    skewed = scene(args.work, "mnist", args.source, partition="noniid-#label=3")
    results = ((row, cell(args.work, skewed, rounds=4, **row)) for row in ROWS)
    table(
        ["Strategy", "Accuracy", "Samples", "MB sent"],
        (
            [
                ", order ".join(row.values()),
                f"{s.accuracy:.2%}",
                f"{s.samples:,}",
                f"{s.bytes / 1e6:,.0f}",
            ]
            for row, s in results
        ),
    )


if __name__ == "__main__":
    main()
