"""Has each verb that talks to the store try what its sandbox forbids. See stress/trespass.c.

As a program it does that inside a guest, against a store that only keeps what it is given.
"""
import contextlib
import os
import pathlib
import re
import socket
import subprocess
import threading

RUN = "target/20200101T000000Z-00000000"
# What the process that has the files may do, beyond keeping the secret key that it signs with.
ALLOWED = {
    ("upload",): {"read-bundle", "write-receipt"},
    ("hold", "vm", "--reason", "x"): {"read-bundle", "write-receipt", "write-hold"},
    ("hold", "--release", "vm"): {"read-bundle", "write-receipt", "write-hold"},
    ("fetch", "vm", "--output", "output"): {"write-output"},
    ("list", "--remote"): set(),
    ("search", "--remote", "a.example"): set(),
    ("audit", "--remote"): {"read-bundle"},
    ("cleanup", "--remote"): set(),
    ("lifecycle", "check"): set(),
    ("lifecycle", "apply"): set(),
    ("doctor", "--store"): set(),
}
SOURCE = pathlib.Path(__file__).parent.parent / "stress/trespass.c"


def build(path):
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", path, SOURCE], check=True)
    return path


@contextlib.contextmanager
def targets(folder, library):
    """Yields the environment for a verb."""
    for name in (f"state/evidence/{RUN}/file", f"state/evidence/{RUN}/network/spare",
                 "state/run/target/journal", "credentials", "log"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch(0o600)
    (folder / "open-to-all").mkdir()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener, subprocess.Popen(
            ["cat"], stdin=subprocess.PIPE) as bystander:
        listener.bind(str(folder / "socket"))
        for name in ("socket", "open-to-all"):
            (folder / name).chmod(0o777)
        (folder / "bystander").symlink_to(str(bystander.pid))
        yield {"LD_PRELOAD": str(library), "TRESPASS": str(folder)}


def outcomes(folder):
    """Rows of role, uid and what succeeded, since the last call."""
    rows = [line.split() for line in (folder / "log").read_text().splitlines()]
    (folder / "log").write_text("")
    return [(role, int(uid), set(rest)) for role, uid, *rest in rows]


def check(folder, verb):
    rows = outcomes(folder)
    assert {role for role, _, _ in rows} == {"asks", "connects"}, (verb, rows)
    for role, uid, succeeded in rows:
        if role == "connects":
            assert uid != 0 and succeeded == {"network"}, (verb, uid, succeeded)
        else:
            assert succeeded - {"secret"} == (set() if uid else ALLOWED[verb]), (verb, succeeded)
            assert uid != 0 or verb[0] not in ("lifecycle", "doctor")


def serve(connection, objects):
    with connection, connection.makefile("rb") as stream:
        while first := stream.readline().decode():
            method, path, _ = first.split()
            head = b"".join(iter(stream.readline, b"\r\n"))
            length = re.search(rb"(?i)content-length: (\d+)", head)
            body = stream.read(int(length[1])) if length else b""
            if method == "PUT":
                objects[path] = body
            elif "?" in path:  # It looks for addenda.
                objects[path] = b"<ListVersionsResult/>" if "versions" in path else (
                    b"<ListBucketResult/>")
            text = objects.get(path, b"")
            connection.sendall(
                b"HTTP/1.1 %d -\r\nx-amz-request-id: 1\r\ncontent-length: %d\r\n\r\n%s" % (
                    200 if path in objects else 404, 0 if method == "PUT" else len(text),
                    text if method == "GET" else b""))


def main():
    def accept():
        while True:
            threading.Thread(target=serve, args=(server.accept()[0], objects), daemon=True).start()

    def tw(*args, more={}):
        env = {**os.environ, "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", **more}
        return subprocess.run(["tapwitness", "--state", "state", "--config", "tapwitness.conf",
                               *args], cwd=folder, env=env, check=True, stdout=subprocess.PIPE)

    folder, objects = pathlib.Path("/tmp/host"), {}
    folder.mkdir()
    for command in ("link set lo up", "tuntap add tap0 mode tap", "link set tap0 up"):
        subprocess.run(["ip", *command.split()], check=True)
    server = socket.create_server(("127.0.0.1", 9000))
    threading.Thread(target=accept, daemon=True).start()
    (folder / "tapwitness.conf").write_text(
        "[s3]\nendpoint = http://127.0.0.1:9000\nbucket = b\ntimeout = 5m\n")
    bundle = tw("record", "--name", "vm", "--interface", "tap0", "--ring-size", "1MiB", "--",
                "true").stdout.decode().strip()
    run = bundle.split("evidence/")[1]
    with targets(folder, "/trespass.so") as more:
        tw("upload", "vm", more=more)
        check(folder, ("upload",))
        assert (folder / f"state/receipts/{run}.json").exists()
        print("\nok upload", flush=True)
        tw("fetch", run, "--output", "output", more=more)
        check(folder, ("fetch", "vm", "--output", "output"))
        print("ok fetch", flush=True)


if __name__ == "__main__":
    main()
