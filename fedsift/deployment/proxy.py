"""The two nginx gates before the SuperLink, which would let anyone who reaches it start a run."""

import os
import re
import shutil
from pathlib import Path

from fed_protocol.transport.stream.connection import ROUTE
from fedsift.deployment.folders import LOOPBACK, CoordinatorFolder
from fedsift_base.errors import InputError

# All that a registered node needs. Registering and unregistering are the operator's business.
FLEET_ROUTES = (
    "activate-node",
    "deactivate-node",
    "send-node-heartbeat",
    "pull-messages",
    "push-messages",
    "get-run",
    "get-fab",
    "push-object",
    "pull-object",
    "confirm-message-received",
)
TEMP_PATHS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")

COMMON = """\
daemon off;
pid nginx.pid;
error_log stderr crit;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    server_tokens off;
    {temp_paths}
    ssl_protocols TLSv1.3;
    ssl_certificate {certificate};
    ssl_certificate_key {key};
    client_max_body_size 16m;
    proxy_http_version 1.1;
    proxy_buffering off;
    proxy_request_buffering off;
    proxy_ssl_verify on;
    proxy_ssl_name localhost;
    proxy_ssl_trusted_certificate {authority};
{servers}
}}
"""

# Upstreams are variables, so that nginx looks them up again after a container has restarted.
FOR_CLIENTS = """\
    server {{
        listen {interface}:{port} ssl http2;
        {resolver}
        set $superlink {superlink};
        set $stream {stream};
        location ~ "^/v1/fleet/(?<route>{routes})\\z" {{
            proxy_pass https://$superlink/v1/fleet/$route;
        }}
        location = {stream_route} {{
            client_max_body_size 0;
            client_body_buffer_size 2m;
            grpc_buffer_size 512k;
            grpc_connect_timeout 3s;
            grpc_ssl_verify on;
            grpc_ssl_name localhost;
            grpc_ssl_trusted_certificate {authority};
            grpc_pass grpcs://$stream;
        }}
        location / {{ return 403; }}
    }}
"""

FOR_OPERATOR = """\
    server {{
        listen {interface}:{port} ssl;
        ssl_verify_client on;
        ssl_client_certificate {authority};
        location /v1/control/ {{
            proxy_read_timeout 7d;
            proxy_pass https://{superlink};
        }}
        location / {{ return 403; }}
    }}
"""


def find_nginx() -> str:
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
    if nginx := shutil.which("nginx", path=path):
        return nginx
    raise InputError("The coordinator needs nginx. Install it: apt-get install nginx-light.")


def for_clients(folder: CoordinatorFolder, interface: str, superlink: str, executor: str) -> str:
    manifest = folder.manifest()
    return FOR_CLIENTS.format(
        interface=interface,
        port=manifest.port,
        resolver="" if superlink == LOOPBACK else f"resolver {_name_server()} valid=2s ipv6=off;",
        superlink=f"{superlink}:{manifest.superlink_port}",
        stream=f"{executor}:{manifest.stream_port}",
        routes="|".join(FLEET_ROUTES),
        stream_route=ROUTE,
        authority=_quoted(folder.authority),
    )


def for_operator(folder: CoordinatorFolder, interface: str) -> str:
    manifest = folder.manifest()
    return FOR_OPERATOR.format(
        interface=interface,
        port=manifest.control_port,
        superlink=f"{LOOPBACK}:{manifest.superlink_port}",
        authority=_quoted(folder.authority),
    )


def nginx_command(folder: CoordinatorFolder, servers: list[str], scratch: Path) -> list[str]:
    config = COMMON.format(
        temp_paths=" ".join(f"{name}_temp_path {name};" for name in TEMP_PATHS),
        certificate=_quoted(folder.certificate),
        key=_quoted(folder.key),
        authority=_quoted(folder.authority),
        servers="".join(servers),
    )
    (scratch / "nginx.conf").write_text(config, encoding="utf-8")
    return [find_nginx(), "-e", "stderr", "-p", str(scratch), "-c", str(scratch / "nginx.conf")]


def _quoted(path: Path) -> str:
    if re.search(r'["$\\\n]', str(path)):
        raise InputError(f'nginx cannot read {path}. Move it to a path without ", $ or \\.')
    return f'"{path}"'


def _name_server() -> str:
    return str(re.findall(r"^nameserver\s+(\S+)", Path("/etc/resolv.conf").read_text(), re.M)[0])
