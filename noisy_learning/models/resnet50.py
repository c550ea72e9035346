"""torchvision's ResNet-50, under its own layer names so that published weights fit."""

from torch import Tensor, nn
from torchvision.models.resnet import Bottleneck, ResNet, ResNet50_Weights

from fedsift_base.errors import InputError
from fedsift_base.timeouts import giving_up_on_silence

GREY, RGB = 1, 3


class ResNet50(ResNet):  # type: ignore[misc]  # torchvision has no types
    def __init__(self, shape: tuple[int, int, int], classes: int) -> None:
        super().__init__(Bottleneck, [3, 4, 6, 3], num_classes=classes)
        if shape[0] not in (GREY, RGB):
            self.conv1 = nn.Conv2d(shape[0], 64, 7, stride=2, padding=3, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        # Grey images are shown as RGB, so that ImageNet's weights serve them too.
        if inputs.shape[1] == GREY:
            inputs = inputs.expand(-1, RGB, -1, -1)
        logits: Tensor = super().forward(inputs)
        return logits


def imagenet_weights() -> dict[str, Tensor]:
    """Read IMAGENET1K_V1 from torch's cache, after downloading it if it is not there."""
    published = ResNet50_Weights.IMAGENET1K_V1
    try:
        with giving_up_on_silence():
            state = published.get_state_dict(progress=False, check_hash=True, weights_only=True)
        return dict(state)
    except Exception as error:  # the network, the disk, the checksum or a damaged cache
        raise InputError(
            f"Cannot get resnet50's ImageNet weights: {type(error).__name__}: {error}. Fetch "
            f"{published.url} on another machine and pass --init-weights FILE, or pass "
            "--init-weights random."
        ) from error
