"""The page's routes."""

import threading
from pathlib import Path
from typing import Any

from flask import Flask, Response, abort, jsonify, render_template, request
from pydantic import BaseModel, ValidationError
from werkzeug.exceptions import HTTPException

from fedsift.reviewing.guard import guard
from fedsift.reviewing.journal import Action
from fedsift.reviewing.results import CHANGES, corrected_folder, write_results
from fedsift.reviewing.session import Session
from fedsift.reviewing.views import Views
from fedsift_base.errors import InputError

LARGEST_REQUEST = 1024  # bytes


class Answer(BaseModel, strict=True):
    version: int  # of the state that the page shows
    action: Action
    label: int | None = None


class Site:
    """One review behind a Flask `app`. `ended` is set once a page has been told that it is over."""

    def __init__(self, session: Session, out: Path, token: str) -> None:
        self._session, self._out, self._token, self._views = session, out, token, Views(session)
        self._one_at_a_time, self._is_finished = threading.Lock(), False
        self.ended = threading.Event()
        self.app = app = Flask(__package__)
        app.config["MAX_CONTENT_LENGTH"] = LARGEST_REQUEST
        guard(app, token)
        app.get("/")(self._page)
        app.get("/setup")(self._views.setup)
        app.get("/state")(self._state)
        app.post("/answer")(self._answer)
        app.post("/finish")(self._finish)
        app.register_error_handler(HTTPException, lambda e: _plain(e.description, e.code))
        app.register_error_handler(InputError, lambda error: _plain(str(error), 500))

    def finish(self) -> None:
        """Write the results, and take no more answers."""
        with self._one_at_a_time:
            if not self._is_finished:
                write_results(self._session, self._out)
                self._is_finished = True

    def _page(self) -> str:
        return render_template("review.html", token=self._token)

    def _state(self) -> dict[str, Any]:
        with self._one_at_a_time:
            return self._views.state()

    def _answer(self) -> tuple[dict[str, Any], int]:
        try:
            answer = Answer.model_validate_json(request.get_data())
        except ValidationError:
            abort(400)
        labels = range(len(self._session.classes)) if answer.action == "label" else [None]
        if answer.label not in labels:
            abort(400)
        with self._one_at_a_time:
            if self._is_finished:
                abort(410, "This review has ended. Start it again to go on.")
            if answer.version != self._session.version:  # another tab has answered meanwhile
                return self._views.state(), 409
            self._session.act(answer.action, answer.label)
            return self._views.state(), 200

    def _finish(self) -> Response:
        self.finish()
        out = self._out.absolute()
        corrected = corrected_folder(out, self._session.shard)
        response = jsonify(shard=str(corrected), changes=str(out / CHANGES))
        response.call_on_close(self.ended.set)
        return response


def _plain(text: str, status: int) -> Response:
    return Response(text.encode(errors="replace"), status, mimetype="text/plain")
