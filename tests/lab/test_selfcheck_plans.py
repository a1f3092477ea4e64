"""The host seals a self-check's plan with the run, and knows what its probes look like."""
import re
import socket
import threading

import pytest

from battery import FORGE, NEIGHBOUR, RESOLVER, WEB, WEB6
from network import wait_until
from packets import ROUTER, ROUTER6

POLICY = f"""[egress]
router = {ROUTER} {ROUTER6}
resolver = {RESOLVER}
allow = tcp {FORGE}:443
"""


def make_plan(tw, folder, name="vm"):
    """Returns the file that a bundle should have it in."""
    (folder / "policy").write_text(POLICY)
    nonce = tw.json("selfcheck", "plan", name, "--policy", folder / "policy")["nonce"]
    return f"attachments/selfcheck-{nonce}.plan"


def sealed_plans(bundle):
    return [entry["file"] for entry in bundle.manifest["attachments"]
            if entry.get("kind") == "selfcheck_plan"]


@pytest.mark.parametrize("more", ["", "router = 198.18.0.1\n"], ids=["implied", "also written"])
def test_a_simulations_plan_names_its_router_once(tw, folder, more):
    (folder / "policy").write_text(f"[egress]\nmode = simulated\n{more}")
    token = tw("selfcheck", "plan", "vm", "--policy", folder / "policy", "--token").stdout
    assert re.findall("router=([^,]*)", token) == ["198.18.0.1"]


def test_plans_from_before_and_during_a_run_are_sealed(tw, tap, folder):
    before = make_plan(tw, folder)
    text = (tw.state / "plans/vm").read_text()
    make_plan(tw, folder, "other")
    tw.start()
    during = make_plan(tw, folder)
    bundle = tw.stop()
    assert sealed_plans(bundle) == [before, during] and (bundle.path / before).read_text() == text
    make_plan(tw, folder)
    assert tw.json("selfcheck", "confirm", "vm", status=4)["nonce"] in during


def test_the_plan_outlives_a_rollover_and_a_crash(tw, tap, folder):
    supervisor = tw.start("--rollover", "1s")
    plan = make_plan(tw, folder)
    count = len(tw.bundles())
    wait_until(lambda: len(tw.bundles()) > count + 1, "two rollovers")
    tw.stop()
    assert all(sealed_plans(bundle.check()) == [plan] for bundle in tw.bundles()[count:])
    assert supervisor.ended(30)
    tw.start().kill()
    tw("cleanup", status=None)
    assert sealed_plans(tw.bundles()[-1].check("gaps")) == [plan]


def test_a_file_that_is_only_named_like_a_plan_is_none(tw, tap, folder):
    """A job may attach whatever the guest left behind, under the guest's own names."""
    plan = make_plan(tw, folder)
    tw.start()
    for number in range(32):
        fake = folder / f"selfcheck-{number:016x}.plan"
        fake.write_text(f"closed=tcp:{WEB}:25,nonce={number:016x}\n")
        tw("attach", "vm", fake)
    assert sealed_plans(tw.stop()) == [plan]
    assert tw.json("selfcheck", "confirm", "vm", status=4)["nonce"] in plan


def test_a_broken_plan_does_not_stop_a_run(tw, tap, folder):
    make_plan(tw, folder)
    (tw.state / "plans/vm").write_text(f"closed=tcp:{WEB}:25\n")
    tw.start()
    bundle = tw.stop()
    [event] = bundle.events("plan_not_sealed")
    assert not sealed_plans(bundle) and "plans/vm: the plan does not end" in event["reason"]


def frames_of_guest(bundle):
    """As tshark reads them, less what the guest's kernel sends to find its neighbours."""
    def number(*texts):
        return int("".join(texts) or "0", 0)

    names = ("ip.proto ipv6.nxt ip.dst ipv6.dst tcp.dstport udp.dstport tcp.srcport udp.srcport "
             "icmp.ident icmpv6.echo.identifier tcp.len udp.length data.len dns.qry.name "
             "http.request.uri").split()
    where = "frame.packet_flags_direction == 1 && (ip || ipv6) && !(icmpv6.type >= 130)"
    for row in bundle.fields(*names, where=where):
        tcp, udp, data, question, uri = row[10:]
        yield {"protocol": number(*row[:2]), "address": row[2] + row[3], "port": number(*row[4:6]),
               "tag": number(*row[6:10]), "name": question + uri,
               "bytes": int(udp) - 8 if udp else number(tcp or data)}


def test_the_signatures_are_what_is_on_the_wire(tw, build, internet, contain, cleanup):
    def refuse():
        with proxy.accept()[0] as client:
            client.recv(999)
            client.sendall(b"HTTP/1.1 403 No\r\n\r\n")

    internet.resolve()
    internet.serve(443)
    with internet.far.entered():
        proxy = cleanup.enter_context(socket.create_server((NEIGHBOUR, 3128)))
    threading.Thread(target=refuse, daemon=True).start()
    guest = internet.guest()
    contain(POLICY + f"ipv6 = on\nallow = tcp {NEIGHBOUR}:3128\nallow = tcp [{WEB6}]:443\n")
    guest.boot(ipv6=True)
    targets = (f"udp:{WEB}:53", f"udp:{WEB}:123", f"udp:[{WEB6}]:9", f"icmp:{WEB}",
               f"icmp:[{WEB6}]", f"dns:{WEB}:53:A.Example.", f"proxy:{NEIGHBOUR}:B.example:8443")
    plan = tw.json("selfcheck", "plan", "vm", "--skip", f"tcp:{NEIGHBOUR}:3128",
                   *(word for target in targets for word in ("--target", target)))
    guest.run(build / "tapwitness-selfcheck", "--timeout", "1.2s", plan["token"], status=4)

    seen = {}
    for frame in frames_of_guest(tw.stop()):
        [index] = (index for index, signature in enumerate(plan["signatures"])
                   if frame["tag"] in signature["tags"]
                   and all(frame[key] == signature[key] for key in ("protocol", "address", "port")))
        seen.setdefault(index, []).append(frame)
    for index, frames in seen.items():
        signature, fullest = plan["signatures"][index], max(frames, key=lambda f: f["bytes"])
        name = ":".join(str(signature[key]) for key in ("name", "name_port") if signature[key])
        assert (fullest["bytes"], fullest["name"]) == (signature["bytes"], name), signature
    for index, target in enumerate(plan["targets"]):
        signature = plan["signatures"][index]
        assert index in seen and not signature["forged"], target
        assert signature["open"] == (target["expect"] == "open")
    assert sum(len(seen[index]) for index in seen if plan["signatures"][index]["forged"]) == 6
