"""The firewall, alone and beside the host's other tools, on the kernel under test."""
import pytest

import caught
import rate_limiter
import saved_ruleset
from guest_kernel import steps

pytestmark = pytest.mark.once


def play(build, kernel, folder, scenario, **needs):
    console = kernel.run(build, folder, scenario.__name__, **needs)
    assert steps(console) == [step.__name__ for step in scenario.STEPS], console


def test_containment_on_debians_kernel(build, kernel, folder):
    console = kernel.run(build, folder, "old_kernel", programs=[kernel.image / "ovs-dpctl"],
                         modules=["openvswitch"])
    assert steps(console) == [
        "fallback", "held closed before its chains", "battery", "flush", "lease", "dhcp", "routed",
        "proxmox", "open vswitch"], console


def test_a_saved_ruleset_loads_as_far_as_the_kernel_allows(build, kernel, folder):
    play(build, kernel, folder, saved_ruleset, modules=["veth"], timeout=900)


def test_a_simulation_catches_connections_and_leases(build, kernel, folder):
    play(build, kernel, folder, caught, programs=[kernel.image / "ovs-dpctl"],
         modules=["veth", "nft_chain_nat", "nft_nat", "nft_ct", "openvswitch"])


def test_a_rate_limiter_on_the_tap(build, kernel, folder):
    play(build, kernel, folder, rate_limiter, programs=["tc", "openssl", "zstd"],
         modules=["sch_ingress", "act_police", "act_mirred", "cls_basic", "cls_u32", "cls_fw",
                  "cls_flower", "sch_htb", "cls_matchall"])
