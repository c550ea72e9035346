"""A hub on loopback that serves folders, as far as the hub's client needs it to download."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" + "0" * 34
API = re.compile(r"/api/models/(?P<name>[^/]+/[^/]+)(/(?P<call>revision|tree)/(?P<revision>.+))?")
FILE = re.compile(r"/(?P<name>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<file>.+)")


class LocalHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.models, self.requests, self.agents = {}, [], set()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.requests.append(path)
        self.server.agents.add(self.headers["User-Agent"])
        match = API.fullmatch(path) or FILE.fullmatch(path)
        asked = match.groupdict() if match else {}
        folder = self.server.models.get(asked.get("name"))
        if folder is None:
            return self.answer(b"", 404, "RepoNotFound")
        if asked["revision"] not in (None, "main", COMMIT):
            return self.answer(b"", 404, "RevisionNotFound")
        if "file" in asked:
            return self.answer((folder / asked["file"]).read_bytes())
        files = {str(each.relative_to(folder)): each for each in folder.rglob("*.*")}
        if asked["call"] == "tree":
            content = [
                {"type": "file", "path": name, "size": file.stat().st_size, "oid": "0" * 40}
                for name, file in files.items()
            ]
        else:
            siblings = [{"rfilename": name} for name in files]
            content = {"id": asked["name"], "sha": COMMIT, "siblings": siblings}
        return self.answer(json.dumps(content).encode())

    do_HEAD = do_GET  # noqa: N815

    def answer(self, content, status=200, error=""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("X-Error-Code", error)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass
