"""Namespaces, links and frames. Nothing here can reach the machine's own network."""
import contextlib
import ctypes
import fcntl
import os
import pathlib
import socket
import struct
import subprocess
import threading
import time

GUEST_MAC = "52:54:00:00:00:83"
OTHER_MAC = "52:54:00:00:00:99"
ROUTER_MAC = "02:00:00:00:00:01"
TEST_TYPE = 0x88B5
CLONE_NEWNET = 0x40000000
TUNSETIFF, SIOCGIFFLAGS, SIOCSIFFLAGS = 0x400454CA, 0x8913, 0x8914
IFF_TAP, IFF_NO_PI, IFF_VNET_HDR = 0x2, 0x1000, 0x4000

libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def wait_until(condition, what="the condition", seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


def sh(*argv, **options):
    result = subprocess.run([str(word) for word in argv], capture_output=True, text=True,
                            timeout=120, **options)
    assert result.returncode == 0, f"{argv}: {result.stdout}{result.stderr}"
    return result.stdout


def ip(*commands):
    return sh("ip", "-batch", "-", input="\n".join(commands) + "\n")


def sysctl(name, value):
    pathlib.Path("/proc/sys", name).write_text(str(value))


def current_namespace():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


class Namespace:
    """A network namespace with no name and no uplink. It ends with its last user."""

    def __init__(self):
        home = current_namespace()
        checked(libc.unshare(CLONE_NEWNET))
        self.fd = current_namespace()
        self.path = f"/proc/{os.getpid()}/fd/{self.fd}"
        # So that links stay silent, and frame counts are exact.
        sysctl("net/ipv6/conf/default/disable_ipv6", 1)
        ip("link set lo up")
        checked(libc.setns(home, CLONE_NEWNET))
        os.close(home)

    @contextlib.contextmanager
    def entered(self):
        home = current_namespace()
        checked(libc.setns(self.fd, CLONE_NEWNET))
        try:
            yield self
        finally:
            checked(libc.setns(home, CLONE_NEWNET))
            os.close(home)

    def close(self):
        os.close(self.fd)


@contextlib.contextmanager
def owned_table(name):
    """A netdev table that belongs to another process, and goes with it."""
    with subprocess.Popen(["nft", "-i"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as nft:
        nft.stdin.write(f"add table netdev {name} {{ flags owner; }}\n".encode())
        nft.stdin.flush()
        wait_until(lambda: name in sh("nft", "list", "tables"))
        yield


def mac_bytes(mac):
    return bytes.fromhex(mac.replace(":", ""))


def frame(number, size=64, source=GUEST_MAC, target=ROUTER_MAC, tags=b"", noise=False):
    """A test frame that carries its number."""
    head = mac_bytes(target) + mac_bytes(source) + tags + struct.pack("!HI", TEST_TYPE, number)
    return head + (os.urandom if noise else bytes)(size - len(head))


def packet_socket(name):
    wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    wire.bind((name, 3))
    return wire


def transmit(name, frames):
    """Sends frames out of a link, as the host would."""
    with packet_socket(name) as wire:
        for data in frames:
            wire.send(data)


class Tap:
    """Plays the hypervisor: what is written here is what the guest sends."""

    def __init__(self, name="tap0", up=True, flags=0):
        self.name = name
        self.fd = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        fcntl.ioctl(self.fd, TUNSETIFF,
                    struct.pack("16sH22x", name.encode(), IFF_TAP | IFF_NO_PI | flags))
        if up:
            self.set_up()

    def set_up(self):
        with socket.socket() as control:
            request = struct.pack("16sH22x", self.name.encode(), 0)
            flags = struct.unpack("16xH22x", fcntl.ioctl(control, SIOCGIFFLAGS, request))[0]
            fcntl.ioctl(control, SIOCSIFFLAGS,
                        struct.pack("16sH22x", self.name.encode(), flags | 1))

    def write(self, data):
        os.write(self.fd, data)

    def send(self, numbers, **shape):
        for number in numbers:
            self.write(frame(number, **shape))

    def received(self):
        frames = []
        with contextlib.suppress(BlockingIOError):
            while True:
                frames.append(os.read(self.fd, 70000))
        return frames

    def close(self):
        if self.fd >= 0:
            os.close(self.fd)
        self.fd = -1


class Traffic:
    """Numbered frames at a steady pace, for as long as the with-block lasts."""

    def __init__(self, tap, limit=200000, **shape):
        self.sent = 0
        self.done = threading.Event()
        self.thread = threading.Thread(target=self.run, args=(tap, limit, shape))

    def run(self, tap, limit, shape):
        while self.sent < limit and not self.done.wait(0.002):
            tap.send(range(self.sent, self.sent + 5), **shape)
            self.sent += 5

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.done.set()
        self.thread.join()
