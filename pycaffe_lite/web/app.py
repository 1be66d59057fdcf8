"""The page's server. Only a browser that was given the address, with its token, can use it."""

import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from flask import Flask, Response, request, send_file
from waitress import create_server

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.web.folder import Folder
from pycaffe_lite.web.jobs import Json, Runs
from pycaffe_lite.web.order import Order

LOOPBACK = "127.0.0.1"
_MAX_REQUEST_BYTES = 2**16
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_app(runs: Runs, token: str) -> Flask:
    app = Flask(__name__)
    # Another site can point its own name at this machine, but the Host header still carries that name.
    app.config.update(TRUSTED_HOSTS=[LOOPBACK, "localhost"], MAX_CONTENT_LENGTH=_MAX_REQUEST_BYTES)

    @app.before_request
    def admit() -> tuple[Json, int] | None:
        is_foreign = request.origin not in (None, f"http://{request.host}")
        has_token = secrets.compare_digest(request.headers.get("X-Token", "").encode(), token.encode())
        if is_foreign or not (has_token or request.endpoint in ("page", "static")):
            return {"error": "Open the whole address that `pycaffe-lite ui` printed. It is new each time."}, 403
        return None

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(CaffeError)
    def explain(error: CaffeError) -> tuple[Json, int]:
        return {"error": str(error)}, 400

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/api/files")
    def files() -> Json:
        return {"folder": runs.folder.root.name, **runs.folder.listing()}

    @app.post("/api/describe")
    def describe() -> Json:
        return runs.describe(Order.parse(request.json))

    @app.get("/api/runs")
    def state() -> Json:
        return {"job": runs.job and runs.job.state, "runs": runs.finished()}

    @app.post("/api/runs")
    def start() -> Json:
        runs.start(Order.parse(request.json))
        return state()

    @app.post("/api/cancel")
    def cancel() -> Json:
        runs.cancel()
        return state()

    @app.get("/api/runs/<int:number>")
    def download(number: int) -> Response:
        return send_file(runs.archive(number), as_attachment=True, download_name=f"run-{number}.zip")

    return app


@contextmanager
def listening(folder: StrPath, port: int = 0, threads: int | None = None) -> Iterator[tuple[Any, str]]:
    """A server to `run`, and its address. The token is in the fragment, which browsers neither send nor pass on."""
    token = secrets.token_urlsafe()
    with closing(Runs(Folder(folder), threads)) as runs:
        try:
            server = create_server(
                create_app(runs, token), host=LOOPBACK, port=port, max_request_body_size=_MAX_REQUEST_BYTES
            )
        except OSError as error:
            raise CaffeError(
                f"Cannot listen on port {port}: {error.strerror}. Leave --port out for a free one."
            ) from error
        with closing(server):
            yield server, f"http://{LOOPBACK}:{server.effective_port}/#{token}"
