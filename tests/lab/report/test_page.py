"""The page in a real browser, the export, and guest text in every output."""
import contextlib
import json
import re
import shutil

import pytest

import browser
from battery import FORGE, POLICY, RESOLVER, WEB
from messages import connection, dns, handshake, records
from network import frame
from packets import ip, tcp, udp

NASTY = (b"</script><img src=//x.example onerror=alert(1)>\x1b[2J\xe2\x80\xae\xff\0\"'&amp;"
         b"<a href=x>")
SHOWN = "</script><img src=//x.example onerror=alert(1)>\\x1b[2J\\xe2\\x80\\xae\\xff\\x00\"'&amp;"


@pytest.fixture
def hostile(tw, tap, contain, folder):
    (folder / "console").write_bytes(b"")
    contain(POLICY, "--serial", folder / "console", "--label", "note=\x1b[2J\u202e<b>")
    for data in [ip(RESOLVER, udp(53, 9, dns([NASTY[:60], b"\nallow = any any"]))),
                 *connection(WEB, 443, records(handshake(NASTY + b"\n[x]", NASTY))),
                 *connection(WEB, 80, b"GET /" + NASTY + b" HTTP/1.1\r\nHost: " + NASTY[:54]
                             + b"\r\n\r\n"), ip(FORGE, tcp(22)), ip(FORGE, tcp(1000))]:
        tap.write(data)
    (folder / "console").write_bytes(b"Kernel panic - not syncing: </pre>" + NASTY + b"\r\n")
    tw.wait_for_serial(b"href")
    return tw.stop()


def test_guest_text_stays_text(tw, hostile, report, folder):
    for args in (["report"], ["report", "--all"], ["report", "--json"], ["report", "--jsonl"],
                 ["report", "--html"], ["policy", "suggest"]):
        text = tw(*args, "vm").stdout
        assert re.fullmatch(r"[ -~\n]+", text) and "x1b" in text
        assert "<img" not in text or "--json" not in args[-1] and "--html" not in args
        assert "--json" in args[-1] or "\\\\x1b" not in text, "escaped twice"
    (folder / "suggested").write_text(text)
    assert tw("policy", "explain", folder / "suggested", "udp", f"{WEB}:1",
              status=None).stdout.startswith("deny")
    result = report()
    assert SHOWN in result["http"][0]["path"] and SHOWN in result["console_events"][0]["text"]
    assert len(tw("report", "vm").stdout.splitlines()) < 45


@pytest.mark.once
def test_the_page_in_chromium(tw, hostile, folder, cleanup):
    def ports():
        return chromium.run("[...document.querySelectorAll('#destinations tbody tr')]"
                            ".filter(row => !row.hidden).map(row => +row.cells[4].textContent)")

    tw("report", "vm", "--html", folder / "page.html")
    chromium = cleanup.enter_context(contextlib.closing(browser.Browser(folder)))
    chromium.open(folder / "page.html")
    assert [r["request"]["url"] for r in chromium.seen("Network.requestWillBeSent")] == [
        (folder / "page.html").as_uri()]
    assert not chromium.seen("Log.entryAdded") and not chromium.seen("Runtime.exceptionThrown")
    assert chromium.run("document.querySelectorAll('a, img, b, script').length") == 1
    assert SHOWN in chromium.run("document.querySelector('pre').textContent")
    assert chromium.run("getComputedStyle(document.querySelector('svg .blocked')).fill") == (
        "rgb(180, 35, 24)")
    for expected in ([22, 53, 80, 443, 1000], [1000, 443, 80, 53, 22]):
        chromium.run("document.querySelectorAll('#destinations th button')[4].click()")
        assert ports() == expected
    chromium.run("document.querySelector('input').focus()")
    chromium.call("Input.insertText", text="BLOCKED private")
    assert ports() == [1000, 22]
    assert chromium.screenshot(1200, 800).startswith(b"\x89PNG")
    assert chromium.run("""new Promise(done => {
        document.addEventListener('securitypolicyviolation', e => done(e.effectiveDirective));
        new Image().src = 'http://127.0.0.1:9/'})""") == "img-src"


def test_an_export_is_sealed_and_always_the_same(tw, hostile, folder):
    export = tw.bundle(tw("export", "vm").stdout)
    assert export.path == tw.state / "exports" / hostile.id
    first = export.check().contents()
    assert set(first) == {"report.json", "report.html", "console.txt", "capture.pcap",
                          "manifest.json", "SHA256SUMS", "SHA256SUMS.sig"}
    assert SHOWN in first["console.txt"].decode() and not export.manifest["left_out"]
    assert tw.json("list", "--exports")["bundles"][0]["class"] == "export"
    assert tw.json("export", "vm")["path"] == str(export.path)
    shutil.rmtree(export.path)
    tw("export", shutil.copytree(hostile.path, folder / "fetched"))
    tw("export", "vm", "--output", folder / "out")
    assert export.contents() == tw.bundle(folder / "out").contents() == first
    tw("export", "vm", "--output", folder / "out", status=2)


@pytest.mark.once
def test_an_export_is_bounded_and_says_what_it_left_out(tw, tap, folder):
    (folder / "console").write_bytes(b"")
    tw.start("--serial", folder / "console", "--ring-size", "256MiB")
    assert "not sealed" in tw("export", "vm", status=4).stderr
    for n in range(2500):
        tap.write(ip(RESOLVER, udp(53, 9, dns(f"n{n}.example"))))
        tap.write(frame(n, 28000))
    (folder / "console").write_bytes(b"line\n" * 20000 + b"last")
    tw.wait_for_serial(b"last")
    tw.stop()
    result = tw("export", "vm")
    files = tw.bundle(result.stdout).contents()
    assert "capture.pcap" not in files and len(files["console.txt"]) == 65536
    assert len(json.loads(files["report.json"])["dns_questions"]) == 2000
    for line in ("over the limit of 64.0 MiB", "500 DNS questions", "of console 0"):
        assert all(line in text for text in (result.stderr, files["report.json"].decode(),
                                             files["report.html"].decode()))
