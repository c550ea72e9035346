"""Who may reach the page: only a browser on this machine that was given the printed link."""

import re
import secrets

from flask import Flask, Response, abort, request

# Any port, so that `ssh -L` works. It is the name that gives DNS rebinding away.
LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",  # samples stay out of the browser's files
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def guard(app: Flask, token: str) -> None:
    """Every request carries the token itself. A cookie would go to all ports of this machine."""

    @app.before_request
    def refuse_strangers() -> None:
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        if not LOOPBACK_HOST.fullmatch(host):
            abort(403, "This page answers only at 127.0.0.1 and localhost.")
        # Browsers leave the origin out when a page reads from its own.
        if origin != f"http://{host}" and (origin or request.method not in ("GET", "HEAD")):
            abort(403, "This request comes from another page.")
        if not secrets.compare_digest(request.args.get("token", "").encode(), token.encode()):
            abort(403, "Open the link that fedsift review printed. Each start prints a new one.")

    @app.after_request
    def restrict_page(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response
