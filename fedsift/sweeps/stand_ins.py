"""What is known of the data sets without their files, to check and cost a sweep unbuilt."""

from noisy_data.schema.task import Task

GREY, COLOUR = (28, 28, 1), (32, 32, 3)
# Training samples, classes and shape.
PUBLISHED = {
    "digits": (1433, 10, (8, 8, 1)),
    "mnist": (60_000, 10, GREY),
    "fashion-mnist": (60_000, 10, GREY),
    "svhn": (73_257, 10, COLOUR),
    "cifar10": (50_000, 10, COLOUR),
    "cifar100": (50_000, 100, COLOUR),
    "cifar10n": (50_000, 10, COLOUR),
    "cifar100n": (50_000, 100, COLOUR),
    "clothing1m": (64_000, 14, (256, 256, 3)),
}


def stand_in(dataset: str) -> tuple[Task, int] | None:
    """Return a task of the data set's form, and its number of training samples."""
    if dataset not in PUBLISHED:
        return None
    samples, classes, shape = PUBLISHED[dataset]
    names, ones = tuple(map(str, range(classes))), (1.0,) * shape[2]
    return Task(dataset=dataset, classes=names, shape=shape, mean=ones, std=ones), samples
