"""Whatever reaches the far side is in the bundle, under each fault; see tests/lab/recorded.py."""
import contextlib
import socket
import threading

import pytest

import load
import network
import recorded
from battery import FORGE, NIC, POLICY

pytestmark = pytest.mark.once


@pytest.mark.parametrize("fault", recorded.FAULTS)
def test_recorded_or_not_forwarded(tw, wire, chance, fault):
    with recorded.disk_of(tw, "128m" if "full_disk" in fault else "1g"):
        recorded.prove_all(tw, wire, chance, [fault] * load.size(1, 12))


def test_recorded_passively_the_same_trial_finds_frames_missing(tw, wire, chance):
    assert recorded.Trial(tw, wire, chance).strike("frozen_recorder", "--capture", "passive")


def test_recorded_hosts_cannot_be_hidden_behind_a_flood(tw, internet, contain, cleanup):
    """The ring is small, so that the flood is sure to fill it."""
    hosts = [f"203.0.113.{number}" for number in range(100, 201)]
    with internet.far.entered():
        network.ip(*(f"address add {address} dev eth0" for address in hosts))
        server = cleanup.enter_context(socket.create_server(("", 8080), backlog=128))
    guest = internet.guest()
    contain(POLICY, "--ring-size", "1MiB", "--max-packets", "100GiB", nic=NIC)
    guest.boot()
    with guest.namespace.entered():
        noise = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        clients = [cleanup.enter_context(socket.socket()) for _ in hosts]
    done = threading.Event()

    def flood():
        while not done.is_set():
            with contextlib.suppress(OSError):
                noise.sendto(bytes(63000), (FORGE, 9))

    thread = threading.Thread(target=flood)
    thread.start()
    try:
        for client, address in zip(clients, hosts):
            client.setblocking(False)
            client.connect_ex((address, 8080))
        network.wait_until(lambda: tw.status()["interfaces"][0]["frames_held"]["from_guest"])
    finally:
        done.set()
        thread.join()
    server.settimeout(60)
    for client in clients:
        client.settimeout(60)
        client.sendall(b"secret")
    for _ in hosts:
        assert cleanup.enter_context(server.accept()[0]).recv(6) == b"secret"
    tw.stop()
    reached = {row["address"] for row in tw.json("report", "vm")["destinations"]
               if row["action"] == "allowed"}
    assert reached >= set(hosts)
