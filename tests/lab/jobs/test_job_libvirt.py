"""Jobs under a real libvirtd, whose hook is installed too. tests/guests has the Debian guest."""
import subprocess

import pytest

from libvirtd import Libvirt
from network import wait_until
from sandbox import boot_sector
from verdicts import reasons


@pytest.mark.once
def test_every_end_leaves_no_domain(tw, real, guest_image, cleanup):
    def run(status):
        summary, bundle = real.run(status=status)
        assert libvirt.virsh("list", "--all", "--name").strip() == ""
        return summary, bundle

    libvirt = Libvirt(tw, guest_image)
    cleanup.callback(libvirt.close)
    real.prefix = libvirt.inside
    real.configure("[guest *]\n", hypervisor="libvirt")
    summary, bundle = run(3)
    assert summary["job"]["outcome"] == "silent" and len(tw.bundles("*")) == 1
    assert "tapwitness-sample" in (bundle.path / "hypervisor.log").read_text()

    real.use_image(boot_sector(powers_off=False))
    real.configure(timeout="2s")
    assert run(3)[0]["job"]["outcome"] == "deadline"

    real.configure(timeout="100s", kernel="policy")
    assert "virsh exited with status 1" in reasons(run(1)[0])

    real.configure(kernel=None)
    job = subprocess.Popen([*libvirt.inside, "sh", "-c", '"$@" & read _; kill -9 $!; wait', "-",
                            *tw.argv("job", "run", "box", real.image)], env=tw.env,
                           stdin=subprocess.PIPE)
    wait_until(lambda: "running" in libvirt.virsh("list"))
    job.communicate(b"\n")
    assert "tapwitness-job-box" in libvirt.virsh("list")
    tw("job", "recover", prefix=libvirt.inside)
    assert libvirt.virsh("list", "--all", "--name").strip() == ""
    real.assert_nothing_is_left()
    assert "interrupted" in [bundle.manifest["job"]["outcome"] for bundle in tw.bundles("box")]
