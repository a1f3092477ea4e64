"""Inside TLS: the certificates, what a read name gets, and the keys."""
import gzip
import json
import os
import pathlib
import socket
import ssl

import pytest

import skew
import world
from controlled import PROXY, closed, inspecting, read_all, transparent
from network import sh, wait_until

PERMIT = "permit = POST api.read.example/v1/*"


class Downloads(world.Site):
    def do_GET(self):
        moved = self.path.startswith("/moved")
        body = b"" if moved else b"\x7fELF" + bytes(100000)
        self.send_response(302 if moved else 200)
        self.send_header("Location", "https://user:hush1@read.example/tool?token=hush2")
        self.send_header("Set-Cookie", "id=hush3")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)


def test_the_root_is_made_once_and_each_run_gets_a_constrained_intermediate(lab, tw, folder):
    root = tw("ca").stdout
    assert tw("ca").stdout == root and "PRIVATE" not in root
    assert (tw.state / "keys/ca.key").stat().st_mode & 0o077 == 0
    guest = lab.start_trusting(inspecting(names=".read.example"))
    shown = guest.run("openssl", "s_client", "-showcerts", "-alpn", "h2,http/1.1", "-CAfile",
                      guest.root, "-verify_return_error", "-x509_strict", "-verify_hostname",
                      "read.example", "read.example:443", input="").stdout
    assert "ALPN protocol: http/1.1" in shown
    intermediate = "-----BEGIN" + shown.split("-----BEGIN")[2]
    text = sh("openssl", "x509", "-noout", "-text", input=intermediate)
    assert "pathlen:0" in text and "DNS:read.example" in text.split("Permitted:")[1]
    assert "will expire" in guest.run("openssl", "x509", "-checkend", 3 * 86400, status=1,
                                      input=intermediate).stdout
    # A name that is not inspected keeps its own certificate.
    guest.trusting("https://a.other.example/", status=60)
    assert guest.curl("https://a.other.example/") == "hello"

    secret = sh("openssl", "pkey", "-in", tw.state / "keys/ca.key").splitlines()[2].encode()
    for path in pathlib.Path(f"/proc/{tw.supervisor().pid}/fd").iterdir():
        if "memfd" in os.readlink(path) and path.stat().st_size < 1 << 20:
            assert secret not in path.read_bytes()
    assert not any(b"PRIVATE KEY" in data for data in tw.stop().contents().values())


def test_the_intermediate_is_replaced_after_a_day_and_no_session_is_cut(lab, tw, skew_library):
    def intermediate():
        return guest.run("openssl", "s_client", "-showcerts", "-CAfile", guest.root,
                         "-verify_return_error", "read.example:443",
                         input="").stdout.split("-----")[6]

    clock = skew.Skew(tw, skew_library)
    guest = lab.start_trusting(inspecting())
    first = intermediate()
    assert intermediate() == first
    with ssl.create_default_context(cafile=guest.root).wrap_socket(
            guest.connect(port=443, address=guest.address_of("read.example")),
            server_hostname="read.example") as tls:
        tls.sendall(b"GET /across HTTP/1.0\r\n")
        clock.set(86400 + 60)
        wait_until(lambda: intermediate() != first, "a new intermediate")
        tls.sendall(b"Host: read.example\r\n\r\n")
        assert read_all(tls).endswith(b"hello")
    assert guest.trusting("https://read.example/after") == "hello"
    tw.stop()
    assert [row["path"] for row in lab.report()["http"]] == ["/across", "/after"]


@pytest.mark.parametrize("way", [[], ["-x", PROXY]], ids=["caught", "proxy"])
def test_a_read_name_gets_reads_a_git_fetch_and_what_is_permitted(lab, tw, way):
    guest = lab.start_trusting(inspecting(PERMIT))
    post, api = ["-d", "x"], "https://api.read.example"
    cases = [
        (200, [], f"{api}/a"), (200, ["-I"], f"{api}/a"), (200, post, f"{api}/v1/a"),
        (200, post, f"{api}/v2/../v1/%62"), (200, post, f"{api}/p.git/git-upload-pack"),
        (200, post, "https://a.other.example/any"),
        (403, post, f"{api}/a"), (403, ["-X", "GET", *post], f"{api}/a"),
        (403, ["-X", "PUT", *post], f"{api}/v1/a"), (403, post, "https://read.example/v1/a"),
        *((403, post, api + path) for path in (
            "/v1/../admin", "/v1/%2e%2e/admin", "/v1/..%2Fadmin", "/v1/..;/admin", "/a?/v1/",
            "/p.git/git-receive-pack", "/gists?x=/git-upload-pack")),
        (403, [], f"{api}/p.git/info/refs?service=git-receive-pack"),
        (403, ["-H", "X-HTTP-Method-Override: DELETE"], f"{api}/a"),
        (403, ["-H", "Host: a.other.example"], f"{api}/a")]
    assert [int(guest.trusting(*way, "--path-as-is", "-o", "/dev/null", "-w", "%{http_code}",
                               *options, url)) for _, options, url in cases] == [
        status for status, _, _ in cases]
    assert [path for _, path, _, _ in lab.requests] == [
        "/a", "/a", "/v1/a", "/v1/b", "/p.git/git-upload-pack", "/any"]
    assert closed(tw.stop())[-1]["reason"] == "fronting"
    report = lab.report()
    assert {(row["status"], row["action"]) for row in report["http"]} == {
        (200, "allowed"), (403, "blocked")}
    assert [finding["kind"] for finding in report["findings"]] == ["name_mismatch"]
    assert PERMIT in tw("policy", "suggest", "vm").stdout


@pytest.mark.parametrize("text, name", [
    (transparent("inspect = .read.example"), "read.example"), (inspecting(), "other.example")],
    ids=["unknown issuer", "other name"])
def test_a_server_that_cannot_be_verified_gets_nothing(lab, tw, text, name):
    guest = lab.start_trusting(text)
    answer = guest.trusting("-w", "%{http_code}", f"https://{name}/")
    assert answer.endswith("502") and "upstream_certificate" in answer
    assert not lab.requests
    tw.stop()
    assert [reason["code"] for reason in lab.report()["reasons"]] == ["certificate"]


@pytest.mark.parametrize("client", [["curl", "https://read.example/"],
                                    ["curl", "--tls-max", "1.2", "https://read.example/"],
                                    ["git", "ls-remote", "https://read.example/p.git"]])
def test_a_client_that_refuses_our_certificate_is_logged_as_that(lab, tw, client):
    guest = lab.start(inspecting())
    assert guest.run(*client, status=None).returncode
    assert [line["reason"] for line in closed(tw.stop())] == ["certificate_refused"]
    report = lab.report()
    assert (report["verdict"], report["reasons"][0]["code"]) == ("needs a look", "certificate")


def test_every_suite_is_decrypted_by_the_report_and_by_tshark(lab, tw, folder):
    ways = [["--tls13-ciphers", f"TLS_{suite}"] for suite in (
        "AES_128_GCM_SHA256", "AES_256_GCM_SHA384", "CHACHA20_POLY1305_SHA256")]
    ways += [["--tls-max", "1.2", "--ciphers", f"ECDHE-ECDSA-{suite}"] for suite in (
        "AES128-GCM-SHA256", "AES256-GCM-SHA384", "CHACHA20-POLY1305")]
    ways += [["--curves", "ffdhe2048:P-256"], ["-x", PROXY]]
    guest = lab.start_trusting(inspecting())
    paths = [f"/{number}/{size}" for number in range(len(ways)) for size in (70000, 5)]
    for number, way in enumerate(ways):
        guest.trusting(*way, *(f"https://read.example{path}" for path in paths[2 * number:][:2]))
    bundle = tw.stop()
    report = lab.report()
    assert [(row["scheme"], row["path"], row["size"]) for row in report["http"]
            if row["method"] == "GET"] == [("https", path, int(path[3:])) for path in paths]
    assert not report["cut"]
    tw("export", bundle.id, "--pcapng", folder / "all.pcapng")
    assert (folder / "all.pcapng").stat().st_mode & 0o007 == 0
    assert sh("tshark", "-n", "-r", folder / "all.pcapng", "-Y", "tls && http.request", "-T",
              "fields", "-e", "http.request.uri").split() == paths


def test_a_key_update_and_an_offer_to_resume_hide_nothing(lab, tw, folder):
    guest = lab.start_trusting(inspecting())
    address = guest.address_of("read.example")
    context = ssl.create_default_context(cafile=guest.root)
    session = None
    for path in ("/first", "/resumed"):
        with context.wrap_socket(guest.connect(port=443, address=address), session=session,
                                 server_hostname="read.example") as tls:
            tls.sendall(f"GET {path} HTTP/1.0\r\nHost: read.example\r\n\r\n".encode())
            assert read_all(tls).endswith(b"hello")
            session = tls.session
    # s_client takes a line "K" as the command to change keys, if it comes by itself.
    guest.run("bash", "-c", f"""
        mkfifo {folder}/in
        openssl s_client -crlf -no_ign_eof read.example:443 <{folder}/in >{folder}/out 2>&1 &
        exec 3>{folder}/in
        echo K >&3; until grep -q KEYUPDATE {folder}/out; do sleep 0.05; done
        printf 'GET /updated HTTP/1.0\\nHost: read.example\\n\\n' >&3; wait""")
    tw.stop()
    assert [(row["path"], row["status"]) for row in lab.report()["http"]] == [
        ("/first", 200), ("/resumed", 200), ("/updated", 200)]


def test_a_large_answer_reaches_a_slow_reader_whole(lab, tw):
    guest = lab.start_trusting(inspecting(), "--filter", "arp")
    context = ssl.create_default_context(cafile=guest.root)
    connection = guest.connect(port=443, address=guest.address_of("read.example"))
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    with context.wrap_socket(connection, server_hostname="read.example",
                             suppress_ragged_eofs=False) as tls:
        tls.sendall(b"GET /3000000 HTTP/1.0\r\nHost: read.example\r\n\r\n")
        assert read_all(tls).split(b"\r\n\r\n")[1] == bytes(3000000)
    assert closed(tw.stop())[0]["decision"] == "allowed"


def test_a_server_that_changes_its_key_exchange_is_reached_again(lab, tw, folder):
    curve, resumed = ["prime256v1"], []
    contexts = {name: ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) for name in (*curve, "secp521r1")}
    for name, context in contexts.items():
        context.load_cert_chain(folder / "site.pem", folder / "site.key")
        context.set_ecdh_curve(name)

    def talk(connection):
        with contexts[curve[0]].wrap_socket(connection, server_side=True) as tls:
            tls.recv(1000)
            resumed.append(tls.session_reused)
            tls.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")

    def fetch():
        return guest.trusting("https://read.example:8443/")
    lab.serve(8443, talk)
    guest = lab.start_trusting(inspecting("ports = 8443"))
    assert [fetch(), fetch()] == ["hello"] * 2 and resumed == [False, True]
    curve[0] = "secp521r1"
    assert "tapwitness: upstream: TLS" in fetch()
    assert fetch() == "hello"


def test_a_download_is_a_finding_and_the_dashboard_gets_no_secret(lab, tw, folder):
    lab.internet.serve(8443, tls=True, site=Downloads)
    guest = lab.start_trusting(inspecting("ports = 8443"))
    for path in ("/moved?key=hush4", "/tool"):
        guest.trusting("-o", "/dev/null", "-H", "Authorization: Bearer hush5", "-b", "id=hush6",
                       f"https://read.example:8443{path}")
    bundle = tw.stop()
    report = lab.report()
    assert [finding["kind"] for finding in report["findings"]] == ["download"]
    assert "hush2" in json.dumps(report) and "hush4" in json.dumps(report)
    tw("export", bundle.id, "--files", folder / "files")
    assert [path.stat().st_size for path in (folder / "files").iterdir()] == [100004]

    export = pathlib.Path(tw("export", bundle.id).stdout.strip())
    secrets = [b"hush", *((bundle.path / "tls.keys").read_bytes().split()[2::3])]
    for path in export.iterdir():
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert not [secret for secret in secrets if secret in data], path
    assert "https://read.example/tool" in (export / "report.json").read_text()
    assert "hush" not in sh("zstd", "-dc", tw("index").stdout.strip())
    assert tw.json("search", "https://read.example/tool?token=hush2")["matches"]


def test_a_reload_can_start_inspecting_but_not_with_a_bad_ca_file(lab, tw, folder):
    guest = lab.start_trusting(transparent())
    (folder / "empty.pem").write_text("no certificate\n")
    refusal = lab.reload(transparent("inspect = *\nupstream_ca_file = empty.pem"), status=2)
    assert "empty.pem" in refusal.stderr
    guest.trusting("https://read.example/before", status=60)
    lab.reload(inspecting())
    assert guest.trusting("https://read.example/after") == "hello"
    # The server's session is not resumed once its issuer is no longer trusted.
    lab.reload(transparent("inspect = *"))
    assert "upstream_certificate" in guest.trusting("https://read.example/distrusted")
    tw.stop()
    assert [row["path"] for row in lab.report()["http"]] == ["/after", "/distrusted"]
