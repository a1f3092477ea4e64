"""Every lab test runs in a network namespace of its own."""
import contextlib
import os
import pathlib
import subprocess

import pytest

import battery
import controlled
import network
import product
import world


@pytest.fixture(scope="session", autouse=True)
def root():
    if os.geteuid() != 0:
        pytest.fail("the lab makes namespaces and taps: run 'sudo make test'")


@pytest.fixture
def namespace(cleanup):
    """Makes further hosts."""
    return lambda: cleanup.enter_context(contextlib.closing(network.Namespace()))


@pytest.fixture(autouse=True)
def host(namespace, cleanup):
    return cleanup.enter_context(namespace().entered())


@pytest.fixture
def tw(build, folder, cleanup):
    return cleanup.enter_context(contextlib.closing(product.Tapwitness(build, folder)))


@pytest.fixture
def make_tap(cleanup):
    return lambda *args, **options: cleanup.enter_context(
        contextlib.closing(network.Tap(*args, **options)))


@pytest.fixture
def tap(make_tap):
    return make_tap()


@pytest.fixture
def wire(tap, cleanup):
    return cleanup.enter_context(contextlib.closing(battery.Wire(tap)))


@pytest.fixture
def contain(tw, folder):
    """Starts a run under a policy, and returns its supervisor."""
    def start(policy, *args, name="vm", nic=battery.NIC):
        (folder / "policy").write_text(policy)
        return tw.start("--policy", folder / "policy", *args, name=name, nic=nic)
    return start


@pytest.fixture
def internet(folder, namespace, cleanup):
    return world.Internet(folder, namespace, cleanup)


@pytest.fixture
def small_disk(tw, cleanup):
    """Puts the state folder on a tmpfs of 8 MiB."""
    tw.state.mkdir()
    network.sh("mount", "-t", "tmpfs", "-o", "size=8m,mode=755", "tapwitness-test", tw.state)
    cleanup.callback(network.sh, "umount", "--lazy", tw.state)
    return tw.state


@pytest.fixture
def lab(tw, internet, contain, cleanup):
    """A host with the gateway, and guests behind it."""
    return controlled.Lab(tw, internet, contain, cleanup)


@pytest.fixture
def serve_dhcp(folder, cleanup):
    """Starts dnsmasq in the current namespace, with one address for the guest."""
    def start(address):
        log = folder / f"dhcp-{address}.log"
        server = subprocess.Popen([
            "dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--port=0", "--pid-file=",
            "--user=root", f"--log-facility={log}", "--leasefile-ro", "--no-ping",
            "--dhcp-authoritative", f"--dhcp-range={address},{address}"])
        cleanup.callback(server.wait)
        cleanup.callback(server.kill)
        network.wait_until(lambda: log.exists() and "IP range" in log.read_text())
        return server
    return start


@pytest.fixture(scope="session")
def skew_library(tmp_path_factory):
    path = tmp_path_factory.mktemp("skew") / "skew.so"
    network.sh("cc", "-shared", "-fPIC", "-o", path,
               pathlib.Path(__file__).parents[1] / "stress/skew.c")
    return path
