"""An HTTP proxy in front of a real store, which misbehaves on request."""
import contextlib
import http.client
import http.server
import socket
import ssl
import struct
import threading


class Exchange(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def body(self):
        if self.data is None:
            self.data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return self.data

    def forward(self):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.target)) as to:
            headers = {key: value for key, value in self.headers.items() if key != "Expect"}
            to.request(self.command, self.path, self.body(), headers)
            reply = to.getresponse()
            return reply.status, reply.read(), dict(reply.getheaders())

    def answer(self, status, text=b"", headers=None):
        self.body()
        headers = {key.lower(): value for key, value in (headers or {}).items()}
        headers.pop("transfer-encoding", None)
        if self.command != "HEAD" or "content-length" not in headers:
            headers["content-length"] = len(text)
        self.send_response_only(status)
        for key, value in headers.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else text)
        return True

    def refuse(self, status, code, message="", before=""):
        text = f"{before}<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        return self.answer(status, text.encode())

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        return True

    def stall(self):
        self.server.done.wait()
        return self.reset()

    @property
    def completes(self):
        return self.command == "POST" and "uploadId=" in self.path

    def serve(self):
        self.data = None
        self.server.seen.append((self.command, self.path))
        with contextlib.suppress(OSError):
            if not self.server.fault(self):
                self.answer(*self.forward())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve


class Proxy(http.server.ThreadingHTTPServer):
    """fault gets each exchange first, and returns true if it has dealt with it."""

    request_queue_size = 64

    def __init__(self, target, certificate=None):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.target = target
        self.fault = lambda exchange: False
        self.seen = []
        self.done = threading.Event()
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()

    def handle_error(self, *_):
        pass

    def once(self, when, action):
        """Returns a list that is not empty once the fault has struck."""
        struck, lock, rest = [], threading.Lock(), self.fault

        def fault(exchange):
            with lock:
                strikes = not struck and when(exchange)
                if strikes:
                    struck.append(exchange.path)
            return action(exchange) if strikes else rest(exchange)
        self.fault = fault
        return struck

    def close(self):
        self.done.set()
        self.shutdown()
        self.server_close()
