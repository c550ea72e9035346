import pytest

from noisy_learning.backbones.finding import resolve
from tests.tiny_backbones import write_text_model, write_timm_model


@pytest.fixture(scope="session")
def image_backbone(tmp_path_factory):
    return resolve(str(write_timm_model(tmp_path_factory.mktemp("timm"))), "image")


@pytest.fixture(scope="session")
def text_backbone(tmp_path_factory):
    return resolve(str(write_text_model(tmp_path_factory.mktemp("bert"))), "text")
