"""Bundles of any age and size, sealed with stock tools and the host's key."""
import datetime
import hashlib
import json
import os
import time

from network import sh

DAY = 86400


def stamp(moment, form="%Y-%m-%dT%H:%M:%S.%fZ"):
    return datetime.datetime.fromtimestamp(moment, datetime.timezone.utc).strftime(form)


def host_key(tw):
    key = tw.state / "keys/host.key"
    if not key.exists():
        key.parent.mkdir(parents=True, exist_ok=True)
        sh("openssl", "genpkey", "-algorithm", "ed25519", "-out", key)
        sh("openssl", "pkey", "-in", key, "-pubout", "-out", key.with_suffix(".pub"))
    return key


def sign(tw, path):
    sh("openssl", "pkeyutl", "-sign", "-inkey", host_key(tw), "-rawin", "-in", "SHA256SUMS",
       "-out", "SHA256SUMS.sig", cwd=path)


def digest(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def replace(tw, bundle, file, data):
    """As if the host had written and sealed that."""
    before = digest(bundle.path / file)
    (bundle.path / file).write_bytes(data)
    sums = bundle.path / "SHA256SUMS"
    sums.write_text(sums.read_text().replace(before, digest(bundle.path / file)))
    sign(tw, bundle.path)


def reseal(tw, bundle, manifest):
    replace(tw, bundle, "manifest.json", json.dumps(manifest).encode())


def bundle(tw, name="vm", age=0, size=1000, area="evidence", files=None, signed=True, **facts):
    ended = time.time() - age
    run = f"{stamp(ended, '%Y%m%dT%H%M%SZ')}-{os.urandom(4).hex()}"
    path = tw.state / area / name / run
    manifest = {"format": 1, "name": name, "run": run, "ended": stamp(ended), "gaps": [],
                "completeness": "complete", "clock": {"synchronized": True}, **facts}
    files = {"manifest.json": json.dumps(manifest).encode(), "events.jsonl": b"",
             "serial/0.log": os.urandom(size), **(files or {})}
    for file, data in files.items():
        (path / file).parent.mkdir(parents=True, exist_ok=True)
        with open(path / file, "wb") as out:
            out.writelines([data] if isinstance(data, bytes) else data)
    (path / "SHA256SUMS").write_text("".join(f"{digest(path / f)}  {f}\n" for f in sorted(files)))
    if signed:
        sign(tw, path)
    else:
        (path / "SHA256SUMS.sig").write_bytes(bytes(64))
    return tw.bundle(path)
