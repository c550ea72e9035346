"""A deployment gives the warnings across sites, and hears none that names a sample."""

import fedsift
from client_app import app as client
from fed_protocol import messages as m
from tests.deployment.test_handshake import federate  # noqa: F401
from tests.support import patients


def test_a_deployment_warns_as_a_local_run_does(federate, tmp_path, monkeypatch, caplog):  # noqa: F811
    north = [row | {"weight": row["weight"] and 1000 * row["weight"]} for row in patients(100)]
    for row in north[:4]:
        row.update(id=f"secret-{row['id']}", outcome="il" if row["id"] == "00000" else "ill")
    site = federate(north=north, south=[row | {"age": 0} for row in patients(120, seed=2)])
    assert "secret" in (tmp_path / "north" / "checks.json").read_text()
    sent, to_facts = [], m.to_facts
    monkeypatch.setattr(client.m, "to_facts", lambda f: sent.append(repr(f)) or to_facts(f))

    def doubts_of(run):
        caplog.clear()
        run()
        assert "secret" not in caplog.text
        return [line for line in caplog.messages if line.startswith("The column")]

    deployed = doubts_of(lambda: site.run(rounds=1))
    local = doubts_of(lambda: fedsift.run(scene=tmp_path, rounds=1, workers=1, out=tmp_path / "r"))

    assert deployed == local
    assert "'age' is 0 in every filled row at south" in deployed[0]
    assert "same unit" in deployed[1]
    assert sent
    assert "secret" not in "".join(sent)
