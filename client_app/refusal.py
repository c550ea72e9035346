"""The one error whose text a deployed client passes on."""

from fedsift_base.errors import InputError


class RefusalError(InputError):
    """Its text is sent to the coordinator, so it must say nothing of the data or the machine."""
