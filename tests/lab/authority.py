"""A time-stamping authority on loopback, which `openssl ts` answers for."""
import http.server
import subprocess
import threading

from network import sh

SETTINGS = """[tsa]
default_tsa = own
[own]
serial = serial
signer_cert = tsa.pem
signer_key = tsa.key
signer_digest = sha256
default_policy = 1.2.3.4.1
digests = sha256
ess_cert_id_alg = sha256
"""
NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        query = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.queries.append(query)
        is_sound = self.headers["Content-Type"] == "application/timestamp-query"
        status, reply = self.server.answer(query) if is_sound else (415, b"")
        self.send_response(status)
        self.send_header("Content-Type", "application/timestamp-reply")
        self.send_header("Content-Length", len(reply))
        self.end_headers()
        self.wfile.write(reply)


class Authority(http.server.HTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.root, self.queries = folder, folder / "root.pem", []
        folder.mkdir()
        (folder / "tsa.cnf").write_text(SETTINGS)
        (folder / "serial").write_text("01\n")
        sh("openssl", "req", "-x509", *NEW_KEY, "-subj", "/CN=root", "-keyout", "root.key",
           "-out", "root.pem", cwd=folder)
        sh("openssl", "req", "-x509", *NEW_KEY, "-subj", "/CN=stamps", "-keyout", "tsa.key",
           "-out", "tsa.pem", "-CA", "root.pem", "-CAkey", "root.key", "-addext",
           "extendedKeyUsage=critical,timeStamping", "-addext", "basicConstraints=CA:FALSE",
           cwd=folder)
        self.answer = self.stamp
        self.checking = f"[timestamp]\nca_file = {self.root}\n"
        self.section = f"{self.checking}url = http://127.0.0.1:{self.server_port}/tsr\n"
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()

    def stamp(self, query):
        (self.folder / "query").write_bytes(query)
        return 200, subprocess.run(
            ["openssl", "ts", "-reply", "-config", "tsa.cnf", "-queryfile", "query"],
            cwd=self.folder, check=True, capture_output=True).stdout

    def close(self):
        self.shutdown()
        self.server_close()
