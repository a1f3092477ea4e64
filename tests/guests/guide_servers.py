"""What a guide's reader has on the internet: Debian's mirror, a site, R2 and a workflow."""
import contextlib
import functools
import http.server

import addresses as at
import content
import network
import outside
import receiver
import sites
import stores
from network import sh

WEB, R2, WORKFLOW = "203.0.113.10", "203.0.113.40", "203.0.113.41"
R2_NAME = "0123456789abcdef0123456789abcdef.r2.cloudflarestorage.com"
NAMES = {"deb.debian.org": WEB, "security.debian.org": WEB, "example.com": WEB, R2_NAME: R2,
         "workflows.example": WORKFLOW}


class Files(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.hosts.add(self.headers["Host"])
        super().do_GET()


class Internet(outside.FarSide):
    """It has no route to any guest, so only the host's NAT or its gateway gets an answer."""

    def __init__(self, mirror, folder, cleanup):
        super().__init__(folder, cleanup)
        root = content.put(folder / "www/index.html", "<p>An example.</p>\n").parent
        for archive in mirror.iterdir():
            (root / archive.name).symlink_to(archive)
        self.certificate = (content.put(folder / "tls/public.crt", ""), folder / "tls/private.key")
        sh("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=lab",
           "-addext", f"subjectAltName=DNS:{R2_NAME},DNS:workflows.example,IP:{R2}",
           "-out", self.certificate[0], "-keyout", self.certificate[1])
        with self.far.entered():
            self.dnsmasq("resolver", "--local=/#/", "--bind-interfaces",
                         f"--listen-address={at.RESOLVER}",
                         *(f"--host-record={name},{address}" for name, address in NAMES.items()))
            self.web = sites.Server((WEB, 80), functools.partial(Files, directory=root))
            self.lan = sites.Server((at.LAN_ROUTER, 80), functools.partial(Files, directory=root))
        for server in (self.web, self.lan):
            self.serve(server).hosts = set()

    def serve_r2(self, build, bucket, key_id, secret):
        """Returns a client for it."""
        with self.far.entered():
            network.ip(f"address add {R2}/32 dev lo")
            self.daemon(["env", "-i", f"HOME={self.folder}", f"MINIO_ROOT_USER={key_id}",
                         f"MINIO_ROOT_PASSWORD={secret}", "MINIO_SITE_REGION=auto",
                         *(f"{name}=off" for name in stores.MINIO_SWITCHES),
                         stores.find("minio", build), "server", "--address", f"{R2}:443",
                         "--certs-dir", self.folder / "tls", self.folder / "r2"],
                        self.folder / "minio.log", "API:")
        client = stores.client_for(f"https://{R2}", "auto", key_id, secret,
                                   verify=str(self.certificate[0]))
        client.create_bucket(Bucket=bucket)
        return client

    def serve_workflow(self, path, secret):
        with self.far.entered():
            server = receiver.Receiver(self.folder, 443, self.certificate, WORKFLOW)
        server.path, server.secret = path, secret
        return self.cleanup.enter_context(contextlib.closing(server))
