"""Real S3 servers on loopback, and boto3 as the independent client."""
import contextlib
import os
import pathlib
import shutil
import socket
import subprocess
import tempfile
import uuid

import boto3
import botocore.config
import botocore.exceptions
import botocore.handlers
import pytest

from network import sh, wait_until

KEY_ID = "GK00112233445566778899aabb"
SECRET = "5ec2e7" * 10 + "abcd"
REGION = "us-east-1"
RECORDS = ("index/", "ledger/")
MINIO_SWITCHES = ("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE")
GARAGE = """
metadata_dir = "meta"
data_dir = "data"
db_engine = "sqlite"
replication_factor = 1
rpc_bind_addr = "127.0.0.1:3901"
rpc_public_addr = "127.0.0.1:3901"
rpc_secret = "{secret}"
[s3_api]
s3_region = "{region}"
api_bind_addr = "127.0.0.1:3900"
root_domain = ".localhost"
"""


def find(program, build):
    path = shutil.which(program, path=f"{os.environ['PATH']}:{build}/stores/bin")
    return path or pytest.skip(f"put {program} on PATH, or micromamba, which can install it")


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def client_for(endpoint, region, key_id, secret, **options):
    client = boto3.client(
        "s3", endpoint_url=endpoint, region_name=region, aws_access_key_id=key_id,
        aws_secret_access_key=secret, **options,
        config=botocore.config.Config(signature_version="s3v4", proxies={},
                                      s3={"addressing_style": "path"}))
    # After an empty PUT that expects 100 Continue, this botocore hangs on the next reply.
    client.meta.events.unregister("before-call.s3", botocore.handlers.add_expect_header)
    return client


class Server:
    def __init__(self, kind, build, parent=None):
        program = find(kind, build)
        self.kind = kind
        self.folder = pathlib.Path(tempfile.mkdtemp(prefix="tapwitness-", dir=parent))
        self.port = {"minio": 9000, "garage": 3900}[kind]
        getattr(self, f"start_{kind}")(program)
        self.client = client_for(f"http://127.0.0.1:{self.port}", REGION, KEY_ID, SECRET)
        wait_until(self.answers, kind, 60)

    def launch(self, *argv, **env):
        self.process = subprocess.Popen(argv, cwd=self.folder, stdout=subprocess.DEVNULL,
                                        stderr=subprocess.DEVNULL,
                                        env={"HOME": str(self.folder), **env})
        wait_until(lambda: listens(self.port), self.kind, 60)

    def start_minio(self, program):
        self.launch(program, "server", "--quiet", "--address", "127.0.0.1:9000", "data",
                    MINIO_ROOT_USER=KEY_ID, MINIO_ROOT_PASSWORD=SECRET, MINIO_SITE_REGION=REGION,
                    MINIO_DOMAIN="localhost", **dict.fromkeys(MINIO_SWITCHES, "off"))

    def start_garage(self, program):
        def garage(*args):
            return sh(program, "-c", "garage.toml", *args, cwd=self.folder)

        (self.folder / "garage.toml").write_text(GARAGE.format(secret=SECRET, region=REGION))
        self.launch(program, "-c", "garage.toml", "server")
        wait_until(lambda: listens(3901))
        garage("layout", "assign", "-z", "z", "-c", "1G", garage("node", "id", "-q").split("@")[0])
        garage("layout", "apply", "--version", "1")
        garage("key", "import", "--yes", "-n", "test", KEY_ID, SECRET)
        garage("key", "allow", "--create-bucket", "test")

    def answers(self):
        with contextlib.suppress(botocore.exceptions.ClientError):
            return self.client.list_buckets()

    def close(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)


class Bucket:
    def __init__(self, server, **options):
        self.server = server
        self.name = f"b{uuid.uuid4().hex[:12]}"
        self.call("create_bucket", **options)

    def call(self, operation, **arguments):
        return getattr(self.server.client, operation)(Bucket=self.name, **arguments)

    def keys(self, prefix=""):
        pages = self.server.client.get_paginator("list_objects_v2")
        return sorted(entry["Key"] for page in pages.paginate(Bucket=self.name, Prefix=prefix)
                      for entry in page.get("Contents", []))

    def run_keys(self):
        """Without the indexes and the ledgers, which outlive the bundles."""
        return [key for key in self.keys() if not key.startswith(RECORDS)]

    def run_versions(self):
        listing = self.call("list_object_versions")
        return [entry for kind in ("Versions", "DeleteMarkers") for entry in listing.get(kind, [])
                if not entry["Key"].startswith(RECORDS)]

    def uploads(self, containing):
        """MinIO lists those of every bucket."""
        return [upload for upload in self.call("list_multipart_uploads").get("Uploads", [])
                if containing in upload["Key"]]

    def get(self, key):
        return self.call("get_object", Key=key)["Body"].read()

    def put(self, key, data=b"", **arguments):
        self.call("put_object", Key=key, Body=data, **arguments)

    def expire(self, days, prefix="", name="theirs"):
        self.call("put_bucket_lifecycle_configuration", LifecycleConfiguration={"Rules": [
            {"ID": name, "Filter": {"Prefix": prefix}, "Status": "Enabled",
             "Expiration": {"Days": days}}]})

    def configure(self, tw, more="", **settings):
        settings = {"endpoint": f"http://127.0.0.1:{self.server.port}", "bucket": self.name,
                    **settings}
        lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
        tw.config.write_text(f"[s3]\n{lines}{more}\n")
        tw.env = {key: value for key, value in tw.env.items() if not key.startswith("AWS_")}
        tw.env.update(AWS_ACCESS_KEY_ID=KEY_ID, AWS_SECRET_ACCESS_KEY=SECRET, HOME=str(tw.folder))
        return self

    def has(self, bundle, prefix="evidence/"):
        """Exactly the bundle's files, byte for byte."""
        start = f"{prefix}{bundle.id}/"
        return {key[len(start):]: self.get(key) for key in self.keys(start)} == bundle.contents()
