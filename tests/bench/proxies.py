"""The gateway against Squid. Both guests are contained and recorded alike, and both proxies log."""
import contextlib
import re
import shutil
import subprocess

import controlled
import network
import world
from battery import RESOLVER
from measure import compare
from network import GUEST_MAC, sh, wait_until
from world import GATEWAY

BIG = 512 << 20
NGINX = """daemon off; master_process off; pid {0}/nginx.pid; error_log stderr; events {{}}
http {{ access_log off; sendfile on; server {{ listen 80; listen 8080; root {0}; }} }}
"""
SQUID = """http_port {gateway}:3129
dns_nameservers {resolver}
acl listed dstdomain .read.example
http_access allow listed
http_access deny all
cache deny all
pinger_enable off
pid_filename none
visible_hostname lab
access_log daemon:{folder}/access.log
cache_log {folder}/cache.log
netdb_filename none
shutdown_lifetime 0 seconds
"""


def serve(cleanup, *argv):
    process = subprocess.Popen(list(map(str, argv)))
    cleanup.callback(process.wait)
    cleanup.callback(process.terminate)


def web(tw, cleanup):
    """The lab's internet with nginx in it. Returns that, and the folder that it serves."""
    internet = world.Internet(
        tw.folder, lambda: cleanup.enter_context(contextlib.closing(network.Namespace())), cleanup)
    site = tw.folder / "site"
    site.mkdir()
    (site / "nginx.conf").write_text(NGINX.format(site))
    with internet.far.entered():
        serve(cleanup, "nginx", "-e", "stderr", "-c", site / "nginx.conf")
        wait_until(lambda: ":8080" in sh("ss", "-ltn"))
    return internet, site


def gateway(tw):
    with contextlib.ExitStack() as cleanup:
        internet, site = web(tw, cleanup)
        internet.cut_off()
        internet.resolve("--local-ttl=60")
        tw.folder.chmod(0o755)
        shutil.chown(site, "proxy")
        (site / "small").write_bytes(bytes(100))
        with open(site / "big", "wb") as big:
            big.truncate(BIG)
        (site / "squid.conf").write_text(SQUID.format(gateway=GATEWAY, resolver=RESOLVER,
                                                      folder=site))
        serve(cleanup, "squid", "-N", "-f", site / "squid.conf")
        wait_until(lambda: ":3129" in sh("ss", "-ltn"))

        (tw.folder / "policy").write_text(controlled.policy(
            "ports = 80 8080\nupload_cap = off", f"allow = tcp {GATEWAY}:3129"))
        guest = internet.guest(address="198.18.0.10")
        tw.start("--policy", tw.folder / "policy", "--filter", "arp",
                 nic=f"tap0,mac={GUEST_MAC},ip={guest.address}")
        guest.boot(resolver=GATEWAY, router=GATEWAY)

        def download(port, *args):
            size, seconds = guest.curl("-f", "-x", f"{GATEWAY}:{port}", *args, "-o", "/dev/null",
                                       "-w", "%{size_download} %{time_total}",
                                       "http://read.example:8080/big").split()
            assert int(size) == BIG
            return BIG / float(seconds) / (1 << 20)

        def connections(port):
            text = guest.run("ab", "-n", 4000, "-c", 16, "-X", f"{GATEWAY}:{port}",
                             "http://read.example/small").stdout
            assert re.search(r"Failed requests: +0\n", text) and "Non-2xx" not in text
            return float(re.search(r"Requests per second: +([\d.]+)", text)[1])

        for title, unit, measure in (("Plain HTTP", "MiB/s", download),
                                     ("CONNECT", "MiB/s", lambda port: download(port, "-p")),
                                     ("New connections", "a second", connections)):
            compare(title, unit, 1, {"tapwitness": lambda: measure(3128),
                                     "Squid": lambda: measure(3129)}, rounds=5, at_least=True)
        tw.stop()
