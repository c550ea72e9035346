"""When a party's certificates run out, and what to do about it in good time."""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509

from fedsift.deployment.folders import CoordinatorFolder, PartyFolder
from fedsift.deployment.keys import read_certificates
from fedsift_base.errors import InputError
from fedsift_base.events import log

CERTIFICATE_NOTICE = timedelta(days=60)
AUTHORITY_NOTICE = timedelta(days=365)  # every institution has to act
SECONDS_BETWEEN_WARNINGS = 24 * 3600


def expiry_dates(folder: PartyFolder) -> dict[str, datetime]:
    """Of the `authority` in use, and at the coordinator of the `server` and the `operator`."""
    authorities = [each.not_valid_after_utc for each in read_certificates(folder.authority)]
    if not isinstance(folder, CoordinatorFolder):
        return {"authority": max(authorities)}  # one that trusts the next has done its part
    server = read_certificates(folder.certificate)[0].not_valid_after_utc
    # The two are always issued together, and containers cannot see operator.pem.
    return {"authority": authorities[0], "server": server, "operator": server}


def expiry_warnings(folder: PartyFolder, now: datetime | None = None) -> list[str]:
    """A sentence, with the fix, for whatever has expired or soon will."""
    now, dates, warnings = now or datetime.now(UTC), expiry_dates(folder), []
    renew = "`fedsift provision renew --dir FOLDER"
    if dates["authority"] - now < AUTHORITY_NOTICE:
        fix = (
            f"Replace it: {renew} --new-authority`, and --switch once all clients trust that."
            if "server" in dates
            else f"Ask the operator for a new invitation, for {renew} --invitation FILE`."
        )
        warnings.append(f"The authority {_when(dates['authority'], now)}. {fix}")
    # Renewing cannot take a certificate past its authority.
    end = dates.get("server", dates["authority"])
    if end < dates["authority"] and end - now < CERTIFICATE_NOTICE:
        warnings.append(f"The coordinator's certificate {_when(end, now)}. Run {renew}`.")
    return warnings


def certificate_warning(pem: bytes, now: datetime | None = None) -> str | None:
    """For a client, which sees the coordinator's certificate only in a handshake."""
    now, end = now or datetime.now(UTC), x509.load_pem_x509_certificate(pem).not_valid_after_utc
    if end - now >= CERTIFICATE_NOTICE:
        return None
    fix = "Ask the operator to run `fedsift provision renew`."
    return f"The coordinator's certificate {_when(end, now)}. {fix}"


class ExpiryWatch:
    """For a party that is served for months: it warns at the first tick, and then daily."""

    def __init__(self, folder: PartyFolder) -> None:
        self._folder = folder
        self._due = 0.0

    def tick(self) -> None:
        if time.time() < self._due:
            return
        self._due = time.time() + SECONDS_BETWEEN_WARNINGS
        with suppress(InputError):  # what is loaded already serves on
            for warning in expiry_warnings(self._folder):
                log.warning("%s", warning)


def _when(expiry: datetime, now: datetime) -> str:
    if expiry < now:
        return f"expired on {expiry:%Y-%m-%d}"
    return f"expires on {expiry:%Y-%m-%d}, in {(expiry - now).days} day(s)"
