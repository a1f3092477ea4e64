"""The shipped policies, with the lab's addresses and names in place of theirs."""
import pathlib
import re

import addresses as at

SHIPPED = pathlib.Path(__file__).resolve().parents[2] / "units/policies"
# With these the gateway leases, so the lab's own DHCP server is not started.
UNMODIFIED = ["simulated", "transparent"]
MODES = sorted({path.stem for path in SHIPPED.glob("*.policy")} - set(UNMODIFIED))
READ = "apt.example .pip.example shop.example images.example fonts.example scripts.example"
# The pages post to their own sites, which a name that may only be read does not take.
WRITE = "git.example .news.example wiki.example"


def shipped(mode):
    text = (SHIPPED / f"{mode}.policy").read_text()
    for theirs in ("192.168.101.1", "1.1.1.2", "198.18.0.1"):
        text = re.sub(rf"{re.escape(theirs)}\b", at.BRIDGE, text)
    if mode == "ci-runner":
        # The guest asks the resolver that its lease names.
        text = text.replace(at.RESOLVER, at.BRIDGE)
    if mode == "transparent":
        text = re.sub(r"(?m)^inspect = .*", "inspect = .pip.example shop.example\n"
                      "upstream_ca_file = sites/site.pem", text)
    text = text.replace("#files = /srv/simulated", "files = simulated")
    # Without an upstream the gateway would ask the resolver of the machine that runs the tests.
    text = re.sub(r"(?m)^read = .*", f"upstream = {at.RESOLVER}\nread = {READ}", text)
    ssh = " git.example:22" * (mode == "transparent")
    return re.sub(r"(?m)^write = .*", f"write = {WRITE}{ssh}", text)
