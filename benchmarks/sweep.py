"""A sweep's wall time, against its cells' time divided by the workers."""

import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path

from benchmarks.cells import table
from fedsift.sweeps.manifest import SweepManifest

TARGET = 1.2


def measure(name: str, out: Path, workers: int, flags: list[str]) -> list[str]:
    """Time the whole command, from Python's start: the checks, the scenes and Ray are in it."""
    command = [sys.executable, "-m", "fedsift", "sweep", name, "--out", str(out), *flags]
    start = time.perf_counter()
    subprocess.run([*command, "--workers", str(workers)], check=True, stdout=sys.stderr)
    wall = time.perf_counter() - start
    seconds = {cell.run: cell.seconds for cell in SweepManifest.read(out).cells}
    ideal = sum(seconds.values()) / workers
    figures = [f"{wall:.1f} s", f"{ideal:.1f} s", f"{wall / ideal:.2f}", f"at most {TARGET}"]
    return [" ".join([name, *flags]), str(len(seconds)), str(workers), *figures]


def main() -> None:
    parser = ArgumentParser(description=__doc__, epilog="Other flags go to `fedsift sweep`.")
    parser.add_argument("--sweep", default="quick", help="a sweep file or a preset")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, help="a new folder to keep the sweep in")
    args, flags = parser.parse_known_args()
    if args.out and args.out.exists():
        parser.error(f"{args.out} exists, and finished cells would be skipped")
    with tempfile.TemporaryDirectory(prefix="fedsift-") as scratch:
        row = measure(args.sweep, args.out or Path(scratch), args.workers, flags)
    table(["Sweep", "Cells", "Workers", "Wall", "Cells' time / workers", "Ratio", "Target"], [row])


if __name__ == "__main__":
    main()
