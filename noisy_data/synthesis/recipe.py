"""The settings that turn a data set into a scene."""

from dataclasses import dataclass

from fedsift_base.errors import noting, raise_all, unknown
from noisy_data.synthesis.noise import Noise
from noisy_data.synthesis.partitions import BY_COLUMN, Partition

DEFAULT_CLIENTS, MAX_CLIENTS = 10, 10_000
MAX_SEED = 2**32 - 1
SPLITS = ("clean", "corrupted")


def draw_problems(seed: int, holdout: float) -> list[str]:
    problems = []
    if not 0 <= seed <= MAX_SEED:
        problems.append(f"--seed must be from 0 to {MAX_SEED}, but got {seed}.")
    if not 0 <= holdout < 1:
        problems.append(f"--holdout must be at least 0 and below 1, but got {holdout}.")
    return problems


@dataclass(frozen=True)
class Recipe:
    clients: int  # unless a column decides
    partition: Partition
    noise: Noise
    split_on: str
    seed: int
    samples: int | None = None
    holdout: float = 0.0
    balanced_samples: int | None = None
    client_tests: bool = False

    @classmethod
    def parse(
        cls,
        clients: int | None = None,
        partition: str = "iid",
        noise: str = "clean",
        split_on: str = "clean",
        seed: int = 1,
        samples: int | None = None,
        holdout: float = 0.0,
        balanced_samples: int | None = None,
        min_client_size: int | None = None,
        client_tests: bool = False,
    ) -> "Recipe":
        problems = draw_problems(seed, holdout)
        is_by_column = partition.partition("=")[0].strip() == BY_COLUMN
        if is_by_column and clients is not None:
            problems.append(
                "--partition column makes a client for each value. Leave out --clients."
            )
        if clients is None:
            clients = 1 if is_by_column else DEFAULT_CLIENTS
        if not 1 <= clients <= MAX_CLIENTS:
            problems.append(f"--clients must be from 1 to {MAX_CLIENTS:,}, but got {clients}.")
        for flag, count in ("--samples", samples), ("--balanced-samples", balanced_samples):
            if count is not None and count < max(clients, 1):
                problems.append(f"{flag} must be at least one for each client, but got {count}.")
        if split_on not in SPLITS:
            problems.append(str(unknown("--split-on", split_on, SPLITS)))
        with noting(problems):
            parsed_partition = Partition.parse(partition).at_least(min_client_size)
        with noting(problems):
            parsed_noise = Noise.parse(noise)
            if parsed_noise.is_per_client and split_on == "corrupted":
                problems.append(
                    f"{parsed_noise.kind} noise is drawn within each client, so the split comes "
                    "first. Use --split-on clean, or globalized noise."
                )
        raise_all(problems)
        extras = samples, holdout, balanced_samples, client_tests
        return cls(clients, parsed_partition, parsed_noise, split_on, seed, *extras)
