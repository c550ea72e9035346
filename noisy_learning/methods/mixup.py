"""From "mixup: Beyond Empirical Risk Minimization"."""

from pydantic import Field

from noisy_learning.methods.ce import CrossEntropy


class Mixup(CrossEntropy):
    class Options(CrossEntropy.Options):
        mixup: float = Field(1.0, ge=0, description="Alpha: the larger, the more even the blends.")
