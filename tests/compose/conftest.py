import pytest

from docker.images import build_images


@pytest.fixture(scope="session")
def images():
    build_images()
