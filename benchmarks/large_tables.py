"""Time and peak memory of `fedsift import` on long tables of random values."""

import argparse
import multiprocessing
import tempfile
from pathlib import Path

from benchmarks.importing import measure

BLOCK_ROWS = 100_000


def write_table(path: Path, rows: int, numbers: int) -> None:
    """An id, some columns of numbers, one of categories, and the label."""
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv, parquet

    def block(start: int) -> pa.Table:
        rng, size = np.random.default_rng(start), min(BLOCK_ROWS, rows - start)
        columns = {f"x{n}": rng.normal(size=size).round(4) for n in range(numbers)}
        texts = {"city": ["Oslo", "Bern", "Graz"], "label": ["healthy", "sick"]}
        columns |= {name: rng.choice(values, size) for name, values in texts.items()}
        return pa.table({"id": np.arange(start, start + size), **columns})

    writer = csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter
    with writer(path, block(0).schema) as file:
        for start in range(0, rows, BLOCK_ROWS):
            file.write_table(block(start))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the import.")
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--numbers", type=int, default=8, help="how many columns of them")
    parser.add_argument("--formats", nargs="+", default=["parquet", "csv"])
    given, flags = parser.parse_known_args()
    print("| Format | Rows | File | CPU time | Peak memory |\n|---|---|---|---|---|")
    for suffix in given.formats:
        for rows in given.rows:
            with tempfile.TemporaryDirectory(prefix="fedsift-import-") as scratch:
                path = Path(scratch, f"table.{suffix}")
                # Elsewhere, since a child's peak memory starts from its parent's.
                with multiprocessing.Pool(1) as pool:
                    pool.apply(write_table, (path, rows, given.numbers))
                _, cpu, peak = measure([str(path), "--out", f"{scratch}/shard", *flags])
                size = f"{path.stat().st_size / 1e6:,.0f} MB"
            print(
                f"| {suffix} | {rows:,} | {size} | {cpu:.0f} s | {peak / 1e6:,.0f} MB |", flush=True
            )


if __name__ == "__main__":
    main()
