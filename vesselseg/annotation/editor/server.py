"""The editor's web server. It listens on the loopback address, and answers only with its token."""

import hmac
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from flask import Flask, Response, abort, jsonify, redirect, request
from pydantic import BaseModel, ValidationError
from werkzeug.exceptions import HTTPException
from werkzeug.serving import WSGIRequestHandler, make_server

from vesselseg.annotation.editor import messages
from vesselseg.annotation.editor.actions import Action
from vesselseg.annotation.editor.session import Session
from vesselseg.annotation.editor.sources import Source
from vesselseg.annotation.editor.workbench import Workbench
from vesselseg.errors import InputError
from vesselseg.io.files import printable
from vesselseg.report.templates import fill_template

USUAL_PORT = 8765

_LOOPBACK = "127.0.0.1"
_HEADERS = {
    "Cache-Control": "no-store",  # scans stay off the browser's disk
    "Content-Security-Policy": "frame-ancestors 'none'",  # the page holds the rest of its policy
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Address(NamedTuple):
    url: str
    port: int
    ticket_url: str  # leads to `url` once. Other users can read the command line that starts a browser.
    bench: Workbench


class _Edit(BaseModel):
    revision: int  # that the page shows
    action: Action


class _Accept(BaseModel):
    revision: int
    whole: bool


class _Quiet(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: Any) -> None:
        """Addresses hold the token."""


@contextmanager
def serve(source: Source, port: int | None = None) -> Iterator[Address]:
    """Serve the editor from another thread while the block runs. By default on a usual or else any port."""
    bench, token, ticket = Workbench(source), secrets.token_urlsafe(24), secrets.token_urlsafe(24)
    with _listen(port) as listening:
        port = listening.getsockname()[1]
        app = _make_app(bench, token, ticket)
        server = make_server(
            _LOOPBACK, port, app, threaded=True, request_handler=_Quiet, fd=listening.fileno()
        )
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    try:
        yield Address(
            f"http://{_LOOPBACK}:{port}/{token}/", port, f"http://{_LOOPBACK}:{port}/{ticket}", bench
        )
    finally:
        server.shutdown()
        bench.close()


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(OSError):
            return socket.create_server((_LOOPBACK, USUAL_PORT))
    try:
        return socket.create_server((_LOOPBACK, port or 0))
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} cannot be used ({error}). Choose another with --port.") from None


def _make_app(bench: Workbench, token: str, ticket: str) -> Flask:
    """Cases are named by their number in the list, so no address can name a file."""
    app = Flask(__name__, static_folder=None)
    app.config.update(TRUSTED_HOSTS=[_LOOPBACK, "localhost"], MAX_CONTENT_LENGTH=2**20)
    _add_guards(app, token, ticket)
    case = f"/{token}/cases/<int:number>"

    @contextmanager
    def opened(number: int, revision: int | None = None) -> Iterator[Session]:
        if number >= len(bench.source.names):
            abort(404)
        with bench.opened(bench.source.names[number]) as session:
            if revision not in (None, session.history.revision):
                abort(409, "This case was changed in another tab or program.")
            yield session

    @app.get(f"/{token}/")
    def page() -> str:
        return fill_template("vesselseg.annotation.editor", "editor", ["tools.js", "editor.js"])

    @app.get(f"/{token}/cases")
    def cases() -> Response:
        return jsonify([{"name": printable(name), "state": state} for name, state in bench.states().items()])

    @app.get(case)
    def mask(number: int) -> Response:
        with opened(number) as session:
            return _binary(messages.whole_case(session))

    @app.get(f"{case}/scan")
    def scan(number: int) -> Response:
        with opened(number) as session:
            return _binary(messages.greys(session.volume))

    @app.get(f"{case}/places")
    def places(number: int) -> Response:
        with opened(number) as session:
            pass  # the search works on a copy, and so holds up no action
        return jsonify([place._asdict() for place in session.places()])

    @app.post(f"{case}/actions")
    def act(number: int) -> Response:
        edit = _Edit.model_validate_json(request.data)
        with opened(number, edit.revision) as session:
            try:
                return _binary(messages.changes(session, *session.act(edit.action), bench.save_fault))
            finally:
                bench.save_soon()

    @app.post(f"{case}/accept")
    def accept(number: int) -> Response:
        asked = _Accept.model_validate_json(request.data)
        with opened(number, asked.revision) as session:
            session.accept(whole=asked.whole)
        return cases()

    return app


def _add_guards(app: Flask, token: str, ticket: str) -> None:
    unused = threading.Lock()

    @app.before_request
    def check() -> Any:
        """Reading `request.host` refuses any name but the loopback's. An SSH tunnel may change the port."""
        own = f"http://{request.host}"
        if request.origin not in (None, own):
            abort(403, "Only the editor's own page may use it.")
        given = request.path.split("/")[1].encode()
        if hmac.compare_digest(given, ticket.encode()) and unused.acquire(blocking=False):
            return redirect(f"/{token}/")
        if not hmac.compare_digest(given, token.encode()):
            abort(403, "Open the whole address that the command printed. It is new at each start.")
        return None

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    def explain(error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return Response(error.description, error.code, mimetype="text/plain")
        text = "There is not enough memory." if isinstance(error, MemoryError) else printable(error)
        return Response(text, 400, mimetype="text/plain")

    for kind in (HTTPException, InputError, OSError, MemoryError, ValidationError):
        app.register_error_handler(kind, explain)


def _binary(content: bytes) -> Response:
    return Response(content, mimetype="application/octet-stream")
