import pytest

from docker.images import build_images


@pytest.fixture(scope="session")
def images():
    """Build both images, and return the variables with which a party's folder builds alike."""
    return build_images()
