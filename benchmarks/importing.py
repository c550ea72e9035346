"""Time and peak memory of `fedsift import`, on more and more of a label table's images.

python -m benchmarks.importing FOLDER TABLE --label-column NAME
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

TARGET_SECONDS = 60  # for CIFAR-10N's 50,000 JPEGs
SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
BYTES_PER_UNIT = 1 if sys.platform == "darwin" else 1024  # of `ru_maxrss`


def measure(arguments: list[str]) -> tuple[float, float, float]:
    """Return the seconds, CPU seconds and peak bytes of the command, start-up included."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "fedsift", "import", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(process.returncode)
    cpu = usage.ru_utime + usage.ru_stime
    return time.perf_counter() - start, cpu, usage.ru_maxrss * BYTES_PER_UNIT


def write_part(folder: Path, rows: Iterator[list[str]], root: Path) -> None:
    """A folder of its own, since an import also lists the files that its table leaves out."""
    folder.mkdir()
    with (folder / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(next(rows))
        for row in rows:
            table.writerow(row)
            link = folder / row[0]
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(root / row[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("table", type=Path, help="a plain CSV file, with the paths first")
    parser.add_argument("--label-column", default="worst")
    options = parser.parse_args()
    total = len(options.table.read_text().splitlines()) - 1
    print(f"images  seconds  CPU seconds  peak MB  (target: 50,000 in {TARGET_SECONDS} s)")
    for share in SHARES:
        count = round(share * total)
        with tempfile.TemporaryDirectory(prefix="fedsift-import-") as scratch:
            part = Path(scratch) / "images"
            with options.table.open(newline="") as file:
                write_part(part, islice(csv.reader(file), count + 1), options.folder.resolve())
            flags = ["--labels", f"{part}/labels.csv", "--label-column", options.label_column]
            seconds, cpu, peak = measure([str(part), *flags, "--out", f"{scratch}/shard"])
        print(f"{count:6,}  {seconds:7.1f}  {cpu:11.1f}  {peak / 1e6:7.0f}", flush=True)


if __name__ == "__main__":
    main()
