"""A workflow's endpoint on loopback, which checks each post as the manual says to."""
import hashlib
import hmac
import http.server
import json
import socketserver
import ssl
import threading

SECRET = "0f" * 32


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        secret = self.server.secret().encode()
        signature = "sha256=" + hmac.new(secret, body, hashlib.sha256).hexdigest()
        is_sound = (self.path, self.headers["X-Tapwitness-Signature"],
                    self.headers["Content-Type"]) == (self.server.path, signature,
                                                      "application/json")
        status = self.server.answer(json.loads(body)) if is_sound else 401
        if status == 204:
            self.server.accepted.append(json.loads(body))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", 0)
        self.end_headers()


class Receiver(http.server.ThreadingHTTPServer):
    def __init__(self, folder, port=0, certificate=None, address="127.0.0.1"):
        super().__init__((address, port), Handler)
        self.path, self.secret = "/Hook?token=hush", lambda: SECRET
        self.accepted = []
        self.answer = lambda notice: 204
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        (folder / "secret").write_text(f"{SECRET}\n")
        self.section = (f"[notify]\nurl = http{'s' * bool(certificate)}://{address}:"
                        f"{self.server_port}{self.path}\nsecret_file = {folder}/secret\n")
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()

    def server_bind(self):
        """Without the look-up of its own name."""
        socketserver.TCPServer.server_bind(self)
        self.server_port = self.server_address[1]

    def handle_error(self, *_):
        pass

    def runs(self):
        return [f"{notice['name']}/{notice['run']}" for notice in self.accepted]

    def close(self):
        self.shutdown()
        self.server_close()
