"""What keeps a party from taking part, as `doctor`, `serve` and `run --on` all report it."""

from fedsift_base.errors import InputError


class FaultError(InputError):
    """`code` is for programs, and docs/operating.md lists each. `cause` and `fix` are sentences."""

    def __init__(self, code: str, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause} {fix}".strip())
        self.code, self.cause, self.fix = code, cause, fix
