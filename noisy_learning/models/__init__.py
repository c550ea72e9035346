"""One model a file. To add one: a callable, and a line in `MODELS`.

It takes the input shape (channels, height, width) and the class count, and returns a module
that gives logits.
"""

from noisy_data.dataset import Task

MODELS = {
    "cnn": "noisy_learning.models.cnn:CNN",
    "mlp": "noisy_learning.models.mlp:MLP",
}
SMALLEST_FOR_CNN = 16


def default_model(task: Task) -> str:
    return "cnn" if min(task.shape[:2]) >= SMALLEST_FOR_CNN else "mlp"
