"""The gateway against Squid and mitmproxy, with guests that are contained alike."""
import contextlib
import functools
import re
import shutil
import subprocess
import time

import controlled
import network
import world
from battery import RESOLVER, WEB
from measure import compare
from network import GUEST_MAC, sh, wait_until
from world import GATEWAY

BIG, IMAGE, PACKAGE = 512 << 20, 64 << 20, 8 << 20
NGINX = """daemon off; master_process off; pid {0}/nginx.pid; error_log stderr; events {{}}
http {{ access_log off; sendfile on; root {0};
server {{ listen 80; listen 8080; listen 443 ssl; ssl_protocols TLSv1.3; ssl_ecdh_curve X25519;
          ssl_certificate {0}/site.pem; ssl_certificate_key {0}/site.key; }} }}
"""
SQUID = """http_port {gateway}:3129
http_port {gateway}:3130 intercept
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
    sh("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
       "-subj", "/CN=lab", "-addext", "subjectAltName=DNS:read.example", "-out", site / "site.pem",
       "-keyout", site / "site.key")
    (site / "nginx.conf").write_text(NGINX.format(site))
    with internet.far.entered():
        serve(cleanup, "nginx", "-e", "stderr", "-c", site / "nginx.conf")
        wait_until(lambda: ":8080" in sh("ss", "-ltn"))
    return internet, site


def prepare(tw, cleanup):
    internet, site = web(tw, cleanup)
    internet.cut_off()
    internet.resolve("--local-ttl=60")
    tw.folder.chmod(0o755)
    shutil.chown(site, "proxy")
    (site / "small").write_bytes(bytes(100))
    with open(site / "big", "wb") as big:
        big.truncate(BIG)
    return internet, site


def start_squid(cleanup, site):
    (site / "squid.conf").write_text(SQUID.format(gateway=GATEWAY, resolver=RESOLVER, folder=site))
    serve(cleanup, "squid", "-N", "-f", site / "squid.conf")
    wait_until(lambda: ":3130" in sh("ss", "-ltn"))


def start_guest(tw, internet, policy, number=0):
    name, link, mac = f"vm{number}", f"tap{number}", GUEST_MAC[:-1] + str(number)
    (tw.folder / "policy").write_text(policy)
    guest = internet.guest(link, mac, f"198.18.0.1{number}")
    tw.start("--policy", tw.folder / "policy", "--filter", "arp", name=name,
             nic=f"{link},mac={mac},ip={guest.address}")
    internet.cleanup.callback(tw.stop, name=name)
    return guest.boot(resolver=GATEWAY, router=GATEWAY)


def start_peers_guest(tw, internet, port, peer_port):
    """Its rules let the web's port through, and the host's own hand that to the peer."""
    sh("nft", "-f", "-", input="table ip peer { chain c { type nat hook prerouting priority -100; "
       f"ip saddr 198.18.0.11 tcp dport {port} redirect to :{peer_port}; }}; }}")
    return start_guest(tw, internet, controlled.policy(
        egress=f"router = {GATEWAY}\nallow = tcp {WEB}:{port}"), 1)


def start_routed_guest(tw, internet):
    """With no proxy, it shows what the client and the server reach under the same rules."""
    network.sysctl("net/ipv4/ip_forward", 1)
    sh("nft", "-f", "-", input="table ip routed { chain c { type nat hook postrouting "
       "priority 100; ip saddr 198.18.0.12 masquerade; }; }")
    return start_guest(tw, internet, controlled.policy(
        egress=f"router = {GATEWAY}\nallow = tcp {WEB}:443"), 2)


def download(guest, url, *args, size=BIG):
    got, seconds = guest.curl("-f", "--max-time", "120", *args, "-o", "/dev/null", "-w",
                              "%{size_download} %{time_total}", url).split()
    assert int(got) == size
    return size / float(seconds) / (1 << 20)


def connections(guest, url, *args):
    text = guest.run("ab", "-n", 4000, "-c", 16, *args, url).stdout
    assert re.search(r"Failed requests: +0\n", text) and "Non-2xx" not in text, text
    return float(re.search(r"Requests per second: +([\d.]+)", text)[1])


def handshakes(guest, url, count=500):
    """ab takes mitmproxy's way of closing for a failure."""
    start = time.perf_counter()
    text = guest.curl("-Z", "--parallel-immediate", "--parallel-max", 16, "--no-sessionid",
                      "--curves", "X25519:P-256", "-H",
                      "Connection: close", "-o", "/dev/null", "-w", "%{http_code}/%{num_connects} ",
                      f"{url}?[1-{count}]")
    assert text.split() == ["200/1"] * count, text
    return count / (time.perf_counter() - start)


def gateway(tw):
    with contextlib.ExitStack() as cleanup:
        internet, site = prepare(tw, cleanup)
        start_squid(cleanup, site)
        guest = start_guest(tw, internet, controlled.policy(
            "ports = 80 8080\nupload_cap = off", f"allow = tcp {GATEWAY}:3129"))
        big, small = "http://read.example:8080/big", "http://read.example/small"
        for title, unit, measure in (
                ("Plain HTTP", "MiB/s", lambda proxy: download(guest, big, "-x", proxy)),
                ("CONNECT", "MiB/s", lambda proxy: download(guest, big, "-x", proxy, "-p")),
                ("New connections", "a second",
                 lambda proxy: connections(guest, small, "-X", proxy))):
            compare(title, unit, 1, {"tapwitness": lambda: measure(f"{GATEWAY}:3128"),
                                     "Squid": lambda: measure(f"{GATEWAY}:3129")},
                    rounds=5, at_least=True)


def compare_guests(title, unit, target, guests, measure, url):
    compare(title, unit, target,
            {name: functools.partial(measure, guest, url) for name, guest in guests.items()},
            rounds=5, at_least=True)


def transparent(tw):
    with contextlib.ExitStack() as cleanup:
        internet, site = prepare(tw, cleanup)
        start_squid(cleanup, site)
        ours = controlled.transparent("upload_cap = off")
        guests = {"tapwitness": start_guest(tw, internet, ours),
                  "Squid": start_peers_guest(tw, internet, 80, 3130)}
        url = "http://read.example"
        compare_guests("Transparent, 512 MiB", "MiB/s", 1, guests, download, f"{url}/big")
        compare_guests("Transparent, new connections", "a second", 1, guests, connections,
                       f"{url}/small")


def packages(guest, url, count=32):
    rows = guest.curl("-f", "-o", "/dev/null", "-w", "%{size_download} %{time_total}\n",
                      f"{url}?[1-{count}]").splitlines()
    assert [int(row.split()[0]) for row in rows] == [PACKAGE] * count
    return count * PACKAGE / sum(float(row.split()[1]) for row in rows) / (1 << 20)


def inspected(tw):
    """As it comes, mitmproxy holds a whole body, and needs minutes for the big one."""
    @contextlib.contextmanager
    def mitmproxy(*options):
        with contextlib.ExitStack() as peer:
            serve(peer, "mitmdump", "--quiet", "--mode", "transparent", "--listen-host", GATEWAY,
                  "--listen-port", 3131, "--no-http2", "--set", f"confdir={site}/mitmproxy",
                  "--set", f"ssl_verify_upstream_trusted_ca={site}/site.pem", *options)
            wait_until(lambda: ":3131" in sh("ss", "-ltn"))
            yield

    ours = controlled.transparent("upload_cap = off\ninspect = read.example\n"
                                  "upstream_ca_file = site/site.pem")
    with contextlib.ExitStack() as cleanup:
        internet, site = prepare(tw, cleanup)
        (site / "package").write_bytes(bytes(PACKAGE))
        (site / "image").write_bytes(bytes(IMAGE))
        guests = {"tapwitness": start_guest(tw, internet, ours),
                  "mitmproxy": start_peers_guest(tw, internet, 443, 3131),
                  "no proxy": start_routed_guest(tw, internet)}
        url = "https://read.example"
        with mitmproxy():
            compare_guests("Inspected, files of 8 MiB", "MiB/s", 5, guests, packages,
                           f"{url}/package")
            compare_guests("Inspected, 64 MiB", "MiB/s", 5, guests,
                           functools.partial(download, size=IMAGE), f"{url}/image")
            compare_guests("Inspected, new connections", "a second", 5, guests, handshakes,
                           f"{url}/small")
        with mitmproxy("--set", "stream_large_bodies=1m"):
            compare_guests("Inspected, 512 MiB, with mitmproxy streaming", "MiB/s", 5, guests,
                           download, f"{url}/big")
