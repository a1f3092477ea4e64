"""Our tables as nft sees them. Only its JSON syntax can name them."""
import json

from network import sh


def kernel_names():
    return [line.split(" ", 2)[2] for line in sh("nft", "list", "tables").splitlines()]


def tables():
    """The names as the manifest has them."""
    return [name.split()[0] for name in kernel_names()]


def copies():
    return [name for name in kernel_names() if name.startswith("tapwitness_") and " " not in name]


def is_leased():
    """Asks the kernel: a frame that does not pass may only have found the ring full."""
    items = json.loads(sh("nft", "-j", "list", "sets", "netdev"))["nftables"]
    [lease] = [item["set"] for item in items if item.get("set", {}).get("name") == "lease"]
    return bool(lease.get("elem"))


def change(verb, kind, **members):
    """One command of libnftables-json(5) on our netdev table."""
    [table] = {name for name in kernel_names() if " " in name}
    target = {"family": "netdev", "name" if kind == "table" else "table": table, **members}
    sh("nft", "-j", "-f", "-", input=json.dumps({"nftables": [{verb: {kind: target}}]}))
