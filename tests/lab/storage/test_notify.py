"""Every sealed run reaches the workflow, signed, whatever is away or killed meanwhile."""
import contextlib
import threading
import urllib.request

import pytest

import forge
from network import sh
from receiver import SECRET, Receiver


@pytest.fixture
def listen(folder, cleanup):
    return lambda **options: cleanup.enter_context(contextlib.closing(Receiver(folder, **options)))


@pytest.fixture
def receiver(tw, listen):
    server = listen()
    tw.config.write_text(server.section)
    return server


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        return reply.headers["Content-Type"], reply.read()


def page_of(tw, bundle):
    return "text/html; charset=utf-8", (tw.state / "exports" / bundle.id /
                                        "report.html").read_bytes()


def test_a_run_is_exported_stored_and_posted_once(tw, bucket, receiver):
    bucket.configure(tw, receiver.section)
    bundle = forge.bundle(tw, labels={"job": "7"})
    stored_by_then = []
    receiver.answer = lambda notice: stored_by_then.append(bucket.has(bundle)) or 204
    assert tw.json("notify")["notices"] == [
        {"name": "vm", "run": bundle.path.name, "result": "accepted"}]
    assert tw("notify").stdout == ""
    [notice] = receiver.accepted
    assert tw.json("report", "vm", "--summary").items() < notice.items()
    assert stored_by_then == [True] and get(notice["report_url"]) == page_of(tw, bundle)
    assert notice["sent"] < notice["report_url_expires"]


@pytest.mark.parametrize("verb", ["notify", "upload"])
def test_it_needs_no_store(tw, receiver, folder, verb):
    (folder / "secret").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    bundles = [forge.bundle(tw, name, age) for name, age in (("b", 9), ("a", 5))]
    tw(verb)
    assert receiver.runs() == [bundle.id for bundle in bundles]
    assert "report_url" not in receiver.accepted[0] and page_of(tw, bundles[0])


def test_it_is_retried_until_it_is_accepted_and_outlives_its_bundle(tw, minio, receiver, listen):
    minio.configure(tw, f"{receiver.section}[retention]\nlocal = 0s")
    first = forge.bundle(tw, age=9)
    tw("upload", first.id)
    tw("cleanup")
    assert first.path.exists()

    receiver.close()
    said = tw("notify", status=4).stderr
    assert "did not accept" in said and "hush" not in said
    tw("cleanup")
    assert not first.path.exists()

    receiver = listen(port=receiver.server_port)
    second = forge.bundle(tw, age=5)
    for status in (302, 500):
        receiver.answer = lambda notice: status if notice["run"] == first.path.name else 204
        assert f"status {status}" in tw("notify", status=4).stderr
    assert "1 run" in tw("doctor", status=None).stdout
    receiver.answer = lambda notice: 204
    tw("notify")
    assert receiver.runs() == [second.id, first.id]
    assert get(receiver.accepted[1]["report_url"]) == page_of(tw, first)
    tw("cleanup")
    assert not [path for top in ("exports", "receipts", "outbox")
                for path in (tw.state / top).glob("*/*") if path.suffix != ".index"]


def test_it_waits_for_the_store(tw, proxy, receiver):
    proxy.configure(receiver.section, endpoint="http://127.0.0.1:1", timeout="1s")
    bundle = forge.bundle(tw)
    assert "not stored yet" in tw("notify", status=4).stderr and not receiver.accepted
    proxy.configure(receiver.section)
    tw("notify")
    assert get(receiver.accepted[0]["report_url"]) == page_of(tw, bundle)


def test_a_kill_loses_none_and_a_run_that_is_sealed_meanwhile_is_posted(tw, receiver):
    first = forge.bundle(tw, age=9)
    arrived, killed = threading.Event(), threading.Event()
    receiver.answer = lambda notice: arrived.set() or killed.wait(60) and 500
    notifier = tw.spawn("notify")
    assert arrived.wait(60)
    notifier.kill()
    notifier.wait()
    killed.set()
    later = []
    receiver.answer = lambda notice: not later and later.append(forge.bundle(tw)) or 204
    tw("notify")
    assert receiver.runs() == [first.id, later[0].id]


def test_a_broken_seal_is_posted_as_not_analysed(tw, minio, receiver):
    minio.configure(tw, receiver.section)
    (forge.bundle(tw).path / "serial/0.log").write_text("changed")
    tw("notify")
    [notice] = receiver.accepted
    assert (notice["verdict"], notice["reasons"][0]["code"]) == ("not analysed", "no_report")
    assert "seal is broken" in notice["reasons"][0]["text"] and "report_url" not in notice


def test_old_runs_can_be_waived_and_a_live_one_waits(tw, receiver):
    forge.bundle(tw, "old")
    tw.start()
    assert "waived" in tw("notify", "--waive").stdout
    assert tw("notify").stdout == ""
    bundle = tw.stop("failed")
    tw("notify")
    assert receiver.runs() == [bundle.id]


def test_the_receivers_certificate_is_checked(tw, listen, folder):
    files = folder / "hook.pem", folder / "hook.key"
    sh("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=hook", "-addext",
       "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1])
    receiver = listen(certificate=files)
    tw.config.write_text(receiver.section)
    forge.bundle(tw)
    assert "ca_file" in tw("notify", status=4).stderr and not receiver.accepted
    tw.config.write_text(f"{receiver.section}ca_file = hook.pem")
    tw("notify")
    assert receiver.accepted


@pytest.mark.parametrize("section, secret, hint", [
    ("url = https://hook.example/", "s", "secret_file"),
    ("url = http://hook.example/hush\nsecret_file = secret", "s", "allow_http = hook.example"),
    ("url = https://me:hush@hook.example/\nsecret_file = secret", "s", "password"),
    ("url = hook.example/hush\nsecret_file = secret", "s", "https://"),
    ("url = https://hook.example/\nsecret_file = secret", "\n", "one line"),
    ("url = https://hook.example/\nsecret_file = secret", "hush\nhush", "one line"),
    ("url = https://hook.example/\nsecret_file = missing", "s", "No such file")])
def test_bad_settings_are_named(tw, folder, section, secret, hint):
    tw.config.write_text(f"[notify]\n{section}\n")
    (folder / "secret").write_text(secret)
    said = tw("notify", status=2).stderr
    assert hint in said and "hush" not in said


def test_presign_finds_the_page_or_fails(tw, bucket, other):
    bucket.configure(other)
    older = forge.bundle(tw, age=9)
    tw("export", "vm")
    assert "no report" in tw("presign", "--report", "vm", status=1).stderr
    tw("upload")
    for host, run in ((tw, "vm"), (tw, older.path), (other, older.id), (other, "vm")):
        assert get(host("presign", "--report", run).stdout.strip()) == page_of(tw, older)
    newer = forge.bundle(tw)
    tw("upload")
    for host in (tw, other):
        refusal = host("presign", "--report", "vm", status=1)
        assert newer.id in refusal.stderr and not refusal.stdout
    tw("presign", "--report", "vm", "get", "key", status=2)
