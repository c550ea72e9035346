"""A site's HTTP proxy. It is chosen once, here, since httpx and gRPC read the variables apart."""

import ipaddress
import os
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from fedsift.deployment.faults import FaultError
from fedsift.deployment.folders import LOOPBACK


@dataclass(frozen=True)
class Proxy:
    """Its text is its address. Only `url` and `authorization` hold the password."""

    host: str
    port: int
    login: tuple[str, str] | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        login = ":".join(quote(part, safe="") for part in self.login) + "@" if self.login else ""
        return f"http://{login}{self}"

    @property
    def authorization(self) -> str | None:
        return f"Basic {b64encode(':'.join(self.login).encode()).decode()}" if self.login else None


def proxy_for(host: str, port: int) -> Proxy | None:
    """The proxy that HTTPS_PROXY and NO_PROXY give for that address."""
    setting = _variable("https_proxy") or _variable("all_proxy")
    if not setting or host == LOOPBACK or _is_exempt(host, port, _variable("no_proxy")):
        return None
    with suppress(ValueError):
        url = urlsplit(setting if "://" in setting else f"http://{setting}")
        has_more = url.path.strip("/") or url.query or url.fragment
        if url.scheme == "http" and url.hostname and not has_more:
            login = unquote(url.username or ""), unquote(url.password or "")
            return Proxy(url.hostname, url.port or 80, login if any(login) else None)
    raise FaultError(  # without the setting, which may hold a password
        "proxy-setting",
        "HTTPS_PROXY does not name a plain HTTP proxy.",
        "Set it to http://HOST:PORT or http://USER:PASSWORD@HOST:PORT. In a password, write / as "
        "%2F, ? as %3F and # as %23.",
    )


def routed(environment: Mapping[str, str], proxy: Proxy | None) -> dict[str, str]:
    """The environment of a client's processes: TLS goes by `proxy`, and loopback directly."""
    kept = {key: value for key, value in environment.items() if not key.lower().endswith("_proxy")}
    return kept | ({"https_proxy": proxy.url, "no_proxy": LOOPBACK} if proxy else {"no_proxy": "*"})


def _variable(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(name.upper(), "")).strip()


def _is_exempt(host: str, port: int, listed: str) -> bool:
    entries = listed.replace(",", " ").split()
    for entry in entries:
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
    names = ",".join(entry.removeprefix("*") for entry in entries)
    return "*" in entries or bool(proxy_bypass_environment(f"{host}:{port}", {"no": names}))
