"""Which proxy the variables name, and what a client's processes are told."""

import pytest

from fedsift.deployment.proxies import Proxy, proxy_for, routed


@pytest.mark.parametrize(
    ("setting", "proxy"),
    [
        ("http://gate:3128", Proxy("gate", 3128)),
        (" gate:3128/ ", Proxy("gate", 3128)),
        ("HTTP://gate", Proxy("gate", 80)),
        ("http://[::1]:3128", Proxy("::1", 3128)),
        ("http://WARD%5Cann:p%2Fw@gate:1", Proxy("gate", 1, ("WARD\\ann", "p/w"))),
        ("http://ann:p@ss:w@gate:1", Proxy("gate", 1, ("ann", "p@ss:w"))),
        ("", None),
    ],
)
def test_the_setting_is_read_as_people_write_it(setting, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", setting)
    assert proxy_for("hub.example.org", 8443) == proxy

    monkeypatch.setenv("HTTPS_PROXY", proxy.url if proxy else "")
    assert proxy_for("hub.example.org", 8443) == proxy


@pytest.mark.parametrize(
    ("listed", "host", "is_direct"),
    [
        ("", "127.0.0.1", True),
        ("a, example.org", "hub.example.org", True),
        (".example.org", "hub.example.org", True),
        ("*.EXAMPLE.org", "hub.example.org", True),
        ("hub.example.org:8443", "hub.example.org", True),
        ("a,*", "hub.example.org", True),
        ("::1/128,10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("ample.org", "hub.example.org", False),
        ("hub.example.org:443", "hub.example.org", False),
    ],
)
def test_no_proxy_exempts_names_domains_and_networks(listed, host, is_direct, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://gate:3128")
    monkeypatch.setenv("NO_PROXY", listed)

    assert (proxy_for(host, 8443) is None) == is_direct


def test_a_clients_processes_get_one_setting_and_none_for_loopback():
    names = "HTTP_PROXY", "ALL_PROXY", "grpc_proxy", "HTTPS_PROXY", "NO_PROXY"
    inherited = dict.fromkeys(names, "other") | {"PATH": "/bin"}
    proxy = Proxy("gate", 1, ("ann", "secret"))

    assert routed(inherited, None) == {"PATH": "/bin", "no_proxy": "*"}
    assert routed(inherited, proxy) == {
        "PATH": "/bin",
        "https_proxy": "http://ann:secret@gate:1",
        "no_proxy": "127.0.0.1",
    }
    assert "secret" not in f"{proxy} {proxy!r}"
