"""The kinds of label noise, as --noise spells them."""

from dataclasses import dataclass
from pathlib import Path

from fedsift_base.errors import InputError, suggest
from noisy_data.synthesis.tables import Table, read_table

FORMS = {
    "clean": "clean",
    "global-sym": "global-sym=0.4",
    "global-asym": "global-asym=0.4",
    "local-sym": "local-sym=0.3,0.5",
    "local-asym": "local-asym=0.3,0.5",
    "share-sym": "share-sym=0.6,0.3,0.5",
    "share-asym": "share-asym=0.6,0.3,0.5",
    "map": "map=FILE,0.4",
    "matrix": "matrix=FILE",
    "real": "real",
}
NUMBERS = {"global": 1, "local": 2, "share": 3, "map": 1}


@dataclass(frozen=True)
class Noise:
    kind: str
    numbers: tuple[float, ...] = ()  # a rate, or MIN and MAX, or SHARE, MIN and MAX
    label_set: str = ""
    table: Table | None = None

    @classmethod
    def parse(cls, text: str) -> "Noise":
        kind, equals, argument = (part.strip() for part in text.partition("="))
        if kind not in FORMS:
            hint = suggest(kind, FORMS)
            raise InputError(f"Unknown --noise '{text}'. {hint}")
        malformed = InputError(f"--noise '{text}' must be written like {FORMS[kind]}.")
        if equals and not argument:
            raise malformed
        if kind == "real":
            return cls(kind, label_set=argument)
        file = ""
        if kind == "map":
            file, _, argument = argument.rpartition(",")
        elif kind == "matrix":
            file, argument = argument, ""
        try:
            numbers = tuple(map(float, argument.split(","))) if argument else ()
        except ValueError:
            raise malformed from None
        if len(numbers) != NUMBERS.get(cls(kind).family, 0) or ("FILE" in FORMS[kind] and not file):
            raise malformed
        if not all(0 <= number <= 1 for number in numbers):
            raise InputError(f"A --noise rate or share lies between 0 and 1, but got '{text}'.")
        if len(numbers) > 1 and numbers[-2] > numbers[-1]:
            raise InputError(f"In --noise '{text}' the minimum is above the maximum. Swap them.")
        return cls(kind, numbers, table=read_table(Path(file.strip())) if file else None)

    @property
    def family(self) -> str:
        return self.kind.partition("-")[0]

    @property
    def is_per_client(self) -> bool:
        return self.family in ("local", "share")

    @property
    def is_symmetric(self) -> bool:
        return self.kind.endswith("-sym")

    def __str__(self) -> str:
        name = self.table.path.name if self.table else self.label_set
        argument = ",".join(filter(None, [name, *map(str, self.numbers)]))
        return f"{self.kind}={argument}" if argument else self.kind
