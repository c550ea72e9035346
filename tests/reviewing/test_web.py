import socket

import pytest

import fedsift
from fedsift.reviewing.server import listen
from fedsift.reviewing.web import Site

HERE = {"Host": "127.0.0.1:8123", "Origin": "http://127.0.0.1:8123"}
SKIP = {"version": 0, "action": "skip"}


@pytest.fixture
def session(start):
    return start()


@pytest.fixture
def client(session, tmp_path):
    return Site(session, tmp_path / "review", "secret").app.test_client()


def post(client, body, path="/answer", headers=HERE):
    return client.post(f"{path}?token=secret", json=body, headers=headers)


@pytest.mark.parametrize(
    "query", ["", "?token=", "?token=secre", "?token=secrets", "?token=%C3%A9"]
)
def test_nothing_answers_without_the_token(client, session, query):
    paths = ["/", "/setup", "/state", "/static/review.js", "/absent"]

    replies = [client.get(path + query, headers=HERE) for path in paths]
    replies += [client.post(p + query, json=SKIP, headers=HERE) for p in ("/answer", "/finish")]

    assert {reply.status_code for reply in replies} == {403}
    assert not any(b"secret" in reply.data for reply in replies)
    assert session.version == 0


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example:8123", "Origin": "http://other.example:8123"},
        {"Host": "127.0.0.1.other.example", "Origin": "http://127.0.0.1.other.example"},
        HERE | {"Origin": "http://other.example"},
        HERE | {"Origin": "http://127.0.0.1:8124"},
        HERE | {"Origin": "null"},
    ],
)
def test_another_host_or_origin_is_refused_even_with_the_token(client, session, headers):
    assert client.get("/state?token=secret", headers=headers).status_code == 403
    assert post(client, SKIP, headers=headers).status_code == 403
    assert session.version == 0


def test_an_answer_needs_an_origin_and_may_come_through_a_forwarded_port(client):
    forwarded = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}

    assert post(client, SKIP, headers={"Host": HERE["Host"]}).status_code == 403
    assert post(client, SKIP, headers=forwarded).status_code == 200


def test_the_page_may_load_only_its_own_files_and_is_not_cached(client):
    headers = client.get("/?token=secret", headers=HERE).headers

    assert "default-src 'none'; script-src 'self';" in headers["Content-Security-Policy"]
    assert headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize(
    "body",
    [[], SKIP | {"label": 0}, SKIP | {"action": "drop"}]
    + [SKIP | {"action": "label", "label": label} for label in (None, -1, 2, "0")],
)
def test_a_malformed_answer_changes_nothing(client, session, body):
    assert post(client, body).status_code == 400
    assert session.version == 0


def test_an_answer_from_a_page_that_is_behind_or_after_the_end_is_not_taken(client, session):
    first, second = post(client, SKIP), post(client, SKIP)
    assert (first.status_code, second.status_code, second.json) == (200, 409, first.json)

    assert post(client, {}, "/finish").status_code == 200
    assert post(client, SKIP | {"version": 1}).status_code == 410
    assert session.version == 1


def test_it_listens_on_loopback_and_names_a_port_that_is_taken(clinic, tmp_path):
    with listen(0) as taken:
        address, port = taken.getsockname()
        with pytest.raises(fedsift.InputError, match="Choose another --port"):
            fedsift.review(clinic / "run", clinic / "ward", out=tmp_path / "out", port=port)
        assert (taken.family, address) == (socket.AF_INET, "127.0.0.1")
    assert not (tmp_path / "out").exists()
