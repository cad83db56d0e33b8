"""pypiserver on loopback, behind a gate that can fail."""

import http.client
import re
from contextlib import contextmanager
from wsgiref.simple_server import WSGIRequestHandler, make_server

import pypiserver

from support.servers import answering, running


class Gate:
    def __init__(self, folder, port):
        self.folder, self._port = folder, port
        self.url = ""
        self.requests = []
        self.uploads = []
        self.intercept = lambda _method, _path, _headers, _body: False
        """Returns an answer of its own, or False to let a request through."""

    @property
    def stored(self):
        return {path.name: path.read_bytes() for path in self.folder.iterdir()}

    def answer(self, method, path, headers, body):
        self.requests.append((method, path, headers))
        if method == "POST":
            self.uploads.append(re.search(rb'filename="([^"]+)"', body)[1].decode())
        reply = self.intercept(method, path, headers, body)
        return self.forward(method, path, headers, body) if reply is False else reply

    def forward(self, method, path, headers, body):
        connection = http.client.HTTPConnection("127.0.0.1", self._port)
        try:
            connection.request(method, path, body, dict(headers))
            response = connection.getresponse()
            return response.status, dict(response.headers), response.read()
        finally:
            connection.close()


class _Quiet(WSGIRequestHandler):
    def log_message(self, *_arguments):
        pass


@contextmanager
def package_index(folder):
    folder.mkdir()
    app = pypiserver.app(roots=[folder], authenticate=[], password_file=".", disable_fallback=True)
    server = make_server("127.0.0.1", 0, app, handler_class=_Quiet)
    gate = Gate(folder, server.server_port)
    with running(server), answering(gate.answer) as url:
        gate.url = url + "/"
        yield gate
