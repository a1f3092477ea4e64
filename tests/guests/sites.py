"""One web server for all of the lab's names, over HTTP and HTTPS."""
import base64
import hashlib
import http.server
import mimetypes
import os
import ssl
import subprocess

import addresses
import content
from network import sh

REDIRECTS = {"/go/1": "http://stage.example/install.sh",
             "/go/2": "http://stage.example/payload.bin"}
TYPES = {".deb": "application/vnd.debian.binary-package", ".xz": "application/x-xz",
         ".woff2": "font/woff2", ".sh": "text/x-sh"}


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        # As large sites do, which makes a browser try QUIC.
        offer = [("Alt-Svc", 'h3=":443"')] * isinstance(self.connection, ssl.SSLSocket)
        for name, value in (*headers, *offer, ("Content-Length", len(body))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def git(self, path, query, body):
        reply = subprocess.run(["git", "http-backend"], input=body, capture_output=True, env={
            "PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": self.server.sites.folder,
            "GIT_HTTP_EXPORT_ALL": "1", "PATH_INFO": path, "QUERY_STRING": query,
            "REQUEST_METHOD": self.command, "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "HTTP_GIT_PROTOCOL": self.headers.get("Git-Protocol", "")}, check=True).stdout
        head, body = reply.split(b"\r\n\r\n", 1)
        self.answer(200, body, [line.split(": ", 1) for line in head.decode().splitlines()])

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, _, query = self.path.partition("?")
        self.server.sites.requests.append((self.headers["Host"], path, len(body)))
        file = self.server.sites.root / (path[1:] + "index.html" * path.endswith("/"))
        if path.startswith("/project.git/"):
            self.git(path, query, body)
        elif path in REDIRECTS:
            self.answer(302, headers=[("Location", REDIRECTS[path])])
        elif path.startswith("/api/"):
            self.answer(200, b"ok", [("Content-Type", "text/plain")])
        elif file.is_file():
            kind = TYPES.get(file.suffix) or mimetypes.guess_type(file)[0]
            self.answer(200, file.read_bytes(), [
                ("Content-Type", kind or "application/octet-stream"),
                ("Access-Control-Allow-Origin", "*")])
        else:
            self.answer(404)

    do_GET = do_POST = serve


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def server_bind(self):
        """Without the look-up of its own name."""
        self.socket.bind(self.server_address)

    def handle_error(self, *_):
        """Browsers hang up in the middle of things."""


class Sites:
    def __init__(self, folder):
        self.folder, self.root = folder, folder / "www"
        self.requests = []
        for fill in (content.apt_repository, content.pip_index, content.pages,
                     content.second_stage):
            fill(self.root)
        content.git_repository(folder / "project.git")
        self.certificate = folder / "site.pem"
        names = ",".join(f"DNS:{name}" for name in addresses.NAMES)
        sh("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
           "-nodes", "-subj", "/CN=lab", "-addext", f"subjectAltName={names}",
           "-out", self.certificate, "-keyout", folder / "site.key")

    def key_hash(self):
        """In the form by which Chromium is told to trust a key."""
        lines = sh("openssl", "x509", "-in", self.certificate, "-pubkey", "-noout").splitlines()
        digest = hashlib.sha256(base64.b64decode("".join(lines[1:-1]))).digest()
        return base64.b64encode(digest).decode()

    def server(self, port):
        server = Server(("", port), Handler)
        server.sites = self
        if port == 443:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.certificate, self.folder / "site.key")
            server.socket = context.wrap_socket(server.socket, server_side=True,
                                                do_handshake_on_connect=False)
        return server
