"""Servers on loopback: a base for the tests' own, and pypiserver behind a gate that can fail."""

import http.client
import re
import ssl
import subprocess
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from wsgiref.simple_server import WSGIRequestHandler, make_server

import pypiserver

from support.servers import QuietHandler, running


def answering(answer, certificate=None):
    """`answer` maps a method, path, headers and body to a status, headers and body, or to None to hang up."""

    class Handler(QuietHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if reply := answer(self.command, self.path, self.headers, body):
                status, headers, content = reply
                self.send_response(status)
                for name, value in ({"Content-Length": len(content)} | headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

        do_HEAD = do_POST = do_PATCH = do_DELETE = do_GET

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        server.socket = context.wrap_socket(server.socket, server_side=True)
    return running(server, "https" if certificate else "http")


def self_signed(folder):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=loopback"
    command += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout tls.key -out tls.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "tls.pem"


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
