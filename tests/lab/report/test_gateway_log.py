"""The report's reading of gateway.jsonl, from logs that the tests write into a run's bundle."""
import json

import pytest

from battery import NIC, WEB
from packets import ip, tcp, udp

LISTEN = "198.18.0.1"
REFUSED = {"decision": "refused", "reason": "not_listed", "class": None, "rule": "no list has it"}
WRITE = {"class": "write", "rule": "write = paste.example"}


def line(event, second=0, **members):
    return {"time": f"2026-12-25T10:00:{second:02}.000000Z", "event": event, "class": "read",
            "decision": "allowed", "reason": "listed", "rule": "read = .example", **members}


def question(name, **members):
    return line("dns", **{"transport": "udp", "name": name, "type": "A", "addresses": [WEB],
                          "removed": [], "bytes_from_guest": 30, "bytes_to_guest": 46, **members})


def opened(number, name, event="open", **members):
    return line(event, **{"id": number, "method": "GET", "name": name, "port": 80, "path": "/",
                          "address": WEB, **members})


def closed(number, name, **members):
    return opened(number, name, "close", **{"status": 200, "bytes_from_guest": 100,
                                            "bytes_to_guest": 1000, **members})


MIXED = [question("Read.example."), opened(1, "read.example", second=1),
         opened(2, "paste.example", method="POST", path="/<b>", second=2, **WRITE),
         closed(1, "read.example", second=3), closed(3, "read.example", second=4),
         closed(2, "paste.example", method="POST", path="/<b>", second=5, **WRITE),
         opened(4, "read.example", method="CONNECT", port=8443, path=None, second=6),
         question("evil.example", addresses=[], second=7, **REFUSED)]


@pytest.fixture
def logged(tw, tap):
    """Seals a run whose gateway log has these lines; a string is written as it is."""
    def run(lines, *args, name="vm"):
        tw.start(*args, name=name, nic=NIC)
        tap.write(ip(LISTEN, udp(53)))
        tap.write(ip(LISTEN, tcp(3128)))
        with open(tw.bundles(name)[-1].path / "gateway.jsonl", "w") as log:
            log.writelines(each if isinstance(each, str) else json.dumps(each) + "\n"
                           for each in lines)
        tw.stop(name=name)
    return run


def pick(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def test_lines_become_rows_names_and_a_timeline(tw, logged, report):
    logged(MIXED)
    result = report("vm", "--fail-on", "blocked", status=3)
    assert pick(result["gateway"], "kind", "name", "count", "bytes_from_guest", "unclosed") == [
        ("dns", "evil.example", 1, 30, False), ("http", "paste.example", 1, 100, False),
        ("dns", "read.example", 1, 30, False), ("http", "read.example", 2, 200, False),
        ("tunnel", "read.example", 1, None, True)]
    assert [result["gateway"][3][key][17:19] for key in ("first_seen", "last_seen")] == ["01", "04"]
    assert result["names"] == ["evil.example", "paste.example", "read.example"]
    assert (result["verdict"], result["codes"]) == ("suspicious", {"blocked"})
    lines = [row for row in result["timeline"] if row["source"] == "gateway"]
    assert len(lines) == 6 and lines[2]["detail"] == "allowed listed write POST /<b>, status 200"
    assert len({tuple(row) for row in result["timeline"]}) == 1
    assert "unknown" in tw("report", "vm").stdout.split("Gateway")[1]
    page = tw("report", "vm", "--html").stdout
    assert 'id="gateway"' in page and "/<b>" not in page


@pytest.mark.once
@pytest.mark.parametrize("lines, codes", [
    ([question("1.2.0.192.in-addr.arpa", type="PTR", **REFUSED),
      question("a.example", type="TXT", decision="refused", reason="dns_type"),
      closed(1, "a.example", decision="failed", reason="upstream")], set()),
    ([line("unlogged", count=9, **REFUSED)], {"blocked"}),
    ([question("a.example", decision="audited")], {"audited"}),
    ([opened(1, "a.example", decision="audited"),
      closed(1, "a.example", decision="failed", reason="upstream")], {"audited"}),
    ([question("a.example", decision="failed", **{"class": None})], {"audited"}),
    ([question("a.example", removed=["10.0.0.1"])], {"removed"}),
    ([question("a.example"), '{"time":"20'], set()),
    (['{"time":"20\n', question("a.example")], {"cut"}),
    (["\0\0\0\n", question("a.example")], {"cut"}),
    ([question("a.example", decision="maybe")], {"cut"})])
def test_what_raises_a_flag(logged, report, lines, codes):
    logged(lines)
    assert report()["codes"] == codes


@pytest.mark.once
def test_a_damaged_log_cannot_pass_a_job(tw, logged, folder):
    (folder / "policy").write_text("[egress]\nmode = isolated\n"
                                   f"allow = udp {LISTEN}:53\nallow = tcp {LISTEN}:3128\n")
    logged(["damaged\n"], "--policy", folder / "policy")
    assert "log is damaged" in tw("report", "vm", "--fail-on", "blocked", status=4).stderr


def test_rows_are_set_aside_by_name(logged, report, folder):
    logged(MIXED, name="clean")
    logged(MIXED + [closed(5, "read.example", decision="refused", reason="upload_cap"),
                    question("read.example", removed=["10.0.0.1"])])
    result = report("vm", "--baseline", "clean")
    assert pick(result["gateway"], "reason", "removed") == [("upload_cap", None),
                                                            ("listed", "10.0.0.1")]
    assert result["set_aside"]["gateway"] == 5 and result["totals"]["gateway_refused"] == 1
    (folder / "known").write_text(".example\n")
    assert report("vm", "--ignore", folder / "known")["codes"] == {"removed"}
    (folder / "known").write_text(".example\n10.0.0.0/8\n")
    assert report("vm", "--ignore", folder / "known")["codes"] == set()


def test_one_class_is_shown_with_the_whole_verdict(tw, logged, report):
    logged(MIXED)
    result = report("vm", "--class", "write", "--fail-on", "blocked", status=3)
    assert result["verdict"] == "suspicious" and result["only_class"] == "write"
    assert pick(result["gateway"] + result["timeline"], "name") == [("paste.example",)] * 2
    assert result["names"] == ["paste.example"] and not result["destinations"]
    for form in ("--all", "--html", "--jsonl"):
        shown = tw("report", "vm", "--class", "write", form)
        assert "paste.example" in shown.stdout and "read.example" not in shown.stdout
        assert "of class write" in shown.stdout + shown.stderr
    assert len(report("vm", "--class", "read")["gateway"]) == 3
    assert "read or write" in tw("report", "vm", "--class", "all", status=2).stderr
    tw.start(name="plain")
    tw.stop(name="plain")
    assert "gateway log" in tw("report", "plain", "--class", "write", status=2).stderr


def test_the_lists_are_suggested(tw, logged, folder):
    logged(MIXED + [question("paste.example", **WRITE), question("asked.example", **WRITE),
                    question("a b\n[egress]", decision="audited"), closed(5, "0x7f.1", **REFUSED),
                    closed(6, "git.example", method="CONNECT", port=443, **WRITE)])
    policy = tw("policy", "suggest", "vm").stdout
    assert [text for text in policy.splitlines() if text[:1] not in ("", "#")] == [
        "[egress]", "mode = controlled", "[gateway]", f"listen = {LISTEN}", "ports = 80 443 8443",
        "read = asked.example", "read = read.example", "write = git.example",
        "write = paste.example"]
    assert "# read = evil.example  # not_listed" in policy and "0x7f" not in policy
    assert "sent at least 200" in policy
    (folder / "policy").write_text("[egress]\nmode = isolated\n[gateway]\nlisten = 198.18.0.7\n")
    logged(MIXED, "--policy", folder / "policy")
    assert "listen = 198.18.0.7\n" in tw("policy", "suggest", "vm").stdout


@pytest.mark.once
def test_a_flood_is_cut_and_hides_no_write(logged, report):
    logged([*(question(f"{n}.example", **REFUSED) for n in range(50100)),
            *(opened(n, "read.example") for n in range(4100)),
            closed(5000, "paste.example", **WRITE)])
    result = report("vm", "--class", "write")
    assert result["totals"]["gateway_refused"] == 50100 and len(result["gateway"]) == 1
    rows, held = (cut["count"] for cut in result["cut"] if cut["what"] == "gateway")
    assert rows >= 100 and held == 4
