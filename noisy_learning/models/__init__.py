"""One family of models a file. To add one: a callable, and a line in `MODELS`.

It takes the input shape (channels, height, width) and the class count, and returns a module
that gives logits.
"""

from noisy_data.schema.task import Task

MODELS = {
    "cnn": "noisy_learning.models.cnn:CNN",
    "linear": "noisy_learning.models.linear:Linear",
    "mlp": "noisy_learning.models.mlp:MLP",
    "vgg11": "noisy_learning.models.vgg:VGG11",
    "vgg13": "noisy_learning.models.vgg:VGG13",
    "vgg16": "noisy_learning.models.vgg:VGG16",
    "vgg19": "noisy_learning.models.vgg:VGG19",
    "resnet18": "noisy_learning.models.resnet:ResNet18",
    "resnet20": "noisy_learning.models.resnet:ResNet20",
    "resnet32": "noisy_learning.models.resnet:ResNet32",
    "resnet34": "noisy_learning.models.resnet:ResNet34",
    "resnet50": "noisy_learning.models.resnet50:ResNet50",
    "preresnet18": "noisy_learning.models.preactivation:PreResNet18",
    "wrn28-10": "noisy_learning.models.preactivation:WideResNet28x10",
    "wrn40-2": "noisy_learning.models.preactivation:WideResNet40x2",
}
# What fetches a model's published weights, for `init-weights=auto`.
PRETRAINED = {"resnet50": "noisy_learning.models.resnet50:imagenet_weights"}
BY_DATASET = {
    "mnist": "cnn",
    "fashion-mnist": "cnn",
    "svhn": "vgg16",
    "cifar10": "vgg16",
    "cifar10n": "vgg16",
    "cifar100": "resnet34",
    "cifar100n": "resnet34",
    "clothing1m": "resnet50",
    "webvision": "resnet50",
}
SMALLEST_FOR_CNN = 16


def default_model(task: Task) -> str:
    """FedNoisy's model for the data set, or else a small one that suits the images' size."""
    suits_cnn = task.input_type.is_image and min(task.shape[:2]) >= SMALLEST_FOR_CNN
    return BY_DATASET.get(task.dataset, "cnn" if suits_cnn else "mlp")
