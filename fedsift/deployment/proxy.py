"""The two nginx gates before the SuperLink, which would let anyone who reaches it start a run."""

import os
import re
import shutil
from pathlib import Path

from jinja2 import Template

from fed_protocol.transport.stream.connection import ROUTE
from fedsift.deployment.folders import LOOPBACK, CoordinatorFolder
from fedsift_base.errors import InputError

TEMPLATE = Path(__file__).with_name("templates") / "nginx.conf.jinja"


def find_nginx() -> str:
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
    if nginx := shutil.which("nginx", path=path):
        return nginx
    raise InputError("The coordinator needs nginx. Install it: apt-get install nginx-light.")


def nginx_command(
    folder: CoordinatorFolder, scratch: Path, gates: dict[str, str], superlink: str, executor: str
) -> list[str]:
    """`gates` gives the interface to listen on `for_clients`, `for_operator` or both."""
    needs_names = "for_clients" in gates and superlink != LOOPBACK
    config = Template(TEMPLATE.read_text(), trim_blocks=True).render(
        **gates,
        manifest=folder.manifest(),
        certificate=_quoted(folder.certificate),
        key=_quoted(folder.key),
        authority=_quoted(folder.authority),
        superlink=superlink,
        executor=executor,
        stream_route=ROUTE,
        name_server=needs_names and _name_server(),
    )
    (scratch / "nginx.conf").write_text(config, encoding="utf-8")
    return [find_nginx(), "-e", "stderr", "-p", str(scratch), "-c", str(scratch / "nginx.conf")]


def _quoted(path: Path) -> str:
    if re.search(r'["$\\\n]', str(path)):
        raise InputError(f'nginx cannot read {path}. Move it to a path without ", $ or \\.')
    return f'"{path}"'


def _name_server() -> str:
    return str(re.findall(r"^nameserver\s+(\S+)", Path("/etc/resolv.conf").read_text(), re.M)[0])
