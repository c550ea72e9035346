"""The commands of docs/deployment.md that change folders, each at the party that the page names."""

import re
import shlex
import shutil
from pathlib import Path

from fedsift.deployment.fingerprints import authority_fingerprints
from fedsift.deployment.folders import ClientFolder, CoordinatorFolder
from fedsift.deployment.keys import read_certificates
from tests.pages import blocks, enter


def test_the_parties_need_only_each_others_files_and_fingerprints(tmp_path, monkeypatch, capsys):
    desks = {party: tmp_path / party for party in ("# operator", "# institution")}
    for desk in desks.values():
        desk.mkdir()
    heard, steps = {}, []
    for party, *lines in map(str.splitlines, blocks("deployment.md", "sh")):
        for line in [each for each in lines if each.startswith("fedsift provision")]:
            monkeypatch.chdir(desks[party])
            words = [heard.get(word, word) for word in shlex.split(line, comments=True)]
            enter(words)
            steps.append(words[2])

            said = capsys.readouterr().out
            for owner, value in re.findall(r"Read out .* (\w+)'s fingerprint: (\S+)", said):
                heard[owner.upper()] = value
            (other,) = set(desks.values()) - {desks[party]}
            for file in re.findall(r"Send (.*\.txt)", said):
                shutil.copy(Path(file), other)

    hub = CoordinatorFolder.find(desks["# operator"] / "fed")
    north = ClientFolder(desks["# institution"] / "north")
    assert {"init", "request", "approve", "fingerprints", "renew", "revoke"} == set(steps)
    assert authority_fingerprints(hub) == [heard["AUTHORITY"]]
    read_certificates(hub.certificate)[0].verify_directly_issued_by(
        read_certificates(north.authority)[-1]
    )
    assert (hub.retired / f"{heard['KEY']}.pub").exists()
