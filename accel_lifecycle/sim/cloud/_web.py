"""The APIs: served on loopback for the services, and called directly by tests."""

from collections.abc import Iterable, Mapping
import socketserver
import threading
from typing import Any
from wsgiref import simple_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import fixtures
import webob

from accel_lifecycle.sim import tap
from accel_lifecycle.sim._runtime import keystone, process

LOOPBACK = '127.0.0.1'


class Refused(Exception):
    """An API answered with an error."""

    def __init__(self, request: str, status: int, text: str) -> None:
        super().__init__(f'{request}: HTTP {status}: {text}')
        self.status = status


class _Unavailable(Exception):
    pass


class _Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    daemon_threads = True
    request_queue_size = 128

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that times out and hangs up is part of many tests."""


class _Handler(simple_server.WSGIRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: object) -> None:
        """The tap records requests."""


class Api(fixtures.Fixture):
    """One service's API.

    ``tap`` sees what the other services ask, such as
    ``PATCH /v2/accelerator_requests``, and a failure there is a 503. Calls to
    ``request`` pass it by, so a test can look while the service is "down".
    """

    def __init__(self, headers: Mapping[str, str] | None = None) -> None:
        self.tap = tap.Tap(_Unavailable)
        self.app: WSGIApplication
        self._headers = headers or {}

    def _setUp(self) -> None:
        server = _Server((LOOPBACK, 0), _Handler)
        server.set_app(self._serve)
        self.addCleanup(server.server_close)
        self.url = f'http://{LOOPBACK}:{server.server_port}'
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        self.addCleanup(server.shutdown)

    def take_down(self) -> tap.Rule:
        """Hang up on every request, until the rule is cancelled."""

        def hang_up() -> None:
            raise ConnectionAbortedError

        return self.tap.before('', hang_up, times=None)

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        user: keystone.User = keystone.ADMIN,
        service_user: keystone.User | None = None,
    ) -> Any:
        """Return the answer's JSON, if it has any. An error raises ``Refused``."""
        request = webob.Request.blank(
            self.url + path, method=method, headers=self._headers
        )
        request.accept = 'application/json'
        request.headers['X-Auth-Token'] = user.token
        if service_user:
            request.headers['X-Service-Token'] = service_user.token
        if body is not None:
            request.content_type = 'application/json'
            request.json = body
        with process.inside(None):
            response = request.get_response(self.app)
        if response.status_code >= 400:
            text = response.body.decode()
            raise Refused(f'{method} {path}', response.status_code, text)
        return response.json if response.body else None

    def get(self, path: str) -> Any:
        return self.request('GET', path)

    def _serve(
        self, environ: WSGIEnvironment, start_response: StartResponse
    ) -> Iterable[bytes]:
        request = webob.Request(environ)
        # Read it now, so that it can be served after its sender has given up.
        request.make_body_seekable()
        call = f'{request.method} {request.path_qs}'

        def answer() -> Any:
            try:
                with self.tap.call(call):
                    return request.get_response(self.app)
            except _Unavailable as error:
                return webob.Response(str(error), status=503)

        response = process.spawn(call, answer).result()
        start_response(response.status, response.headerlist)
        return [response.body]
