"""Frames built by hand, so that they can be as wrong as a hostile guest's."""
import ipaddress
import itertools
import struct

from network import GUEST_MAC, ROUTER_MAC, mac_bytes

GUEST, GUEST6 = "192.168.101.83", "fd00:101::83"
ROUTER, ROUTER6 = "192.168.101.1", "fd00:101::1"
BROADCAST = "ff:ff:ff:ff:ff:ff"
FIN, SYN, RST, ACK = 1, 2, 4, 16
serial_numbers = itertools.count(1)


def packed(address):
    return ipaddress.ip_address(address).packed


def ether(kind, payload, source=GUEST_MAC, target=ROUTER_MAC, tags=b""):
    return mac_bytes(target) + mac_bytes(source) + tags + struct.pack("!H", kind) + payload


def checksum(data):
    total = sum(struct.unpack(f"!{len(data) // 2}H", data))
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    return struct.pack("!H", ~total & 0xFFFF)


def ip(target, transport, source=None, options=b"", fragment=0, ident=None, hops=64, **link):
    """transport is (protocol, bytes). fragment is IPv4's flags and offset."""
    protocol, payload = transport
    if ":" in target:
        return ether(0x86DD, struct.pack("!IHBB", 6 << 28, len(payload), protocol, hops)
                     + packed(source or GUEST6) + packed(target) + payload, **macs(link))
    size = 20 + len(options)
    head = struct.pack("!BBHHHBB", 0x40 | size // 4, 0, size + len(payload),
                       ident or next(serial_numbers) % 60000, fragment, hops, protocol)
    tail = packed(source or GUEST) + packed(target) + options
    return ether(0x0800, head + checksum(head + tail) + tail + payload, **macs(link))


def macs(link):
    names = {"from_mac": "source", "to_mac": "target", "tags": "tags"}
    return {names[key]: value for key, value in link.items()}


def to_guest(source, transport, target=None, to_mac=GUEST_MAC, **shape):
    target = target or (GUEST6 if ":" in source else GUEST)
    return ip(target, transport, source, from_mac=ROUTER_MAC, to_mac=to_mac, **shape)


def tcp(port, source_port=40000, flags=SYN, sequence=1, payload=b"", acknowledged=0):
    return 6, struct.pack("!HHIIBBHI", source_port, port, sequence % 2**32, acknowledged, 0x50,
                          flags, 1000, 0) + payload


def udp(port, source_port=40000, payload=b"datagram"):
    return 17, struct.pack("!HHHH", source_port, port, 8 + len(payload), 0) + payload


def icmp(kind=8, code=0, body=bytes(4), protocol=1):
    return protocol, struct.pack("!BBH", kind, code, 0) + body


def icmp6(kind=128, body=bytes(4)):
    return icmp(kind, 0, body, 58)


def extension(number, transport, body=bytes(6)):
    return number, bytes([transport[0], len(body) // 8]) + body + transport[1]


def fragment6(transport, offset, more, ident):
    return 44, struct.pack("!BxHI", transport[0], offset | more, ident) + transport[1]


def arp(target, sender=GUEST, operation=1, sender_mac=GUEST_MAC, from_mac=GUEST_MAC,
        to_mac=BROADCAST):
    return ether(0x0806, struct.pack("!HHBBH", 1, 0x0800, 6, 4, operation) + mac_bytes(sender_mac)
                 + packed(sender) + bytes(6) + packed(target), from_mac, to_mac)


def arp_to_guest(target=GUEST, sender=ROUTER, **shape):
    return arp(target, sender, sender_mac=ROUTER_MAC, from_mac=ROUTER_MAC, **shape)


def discovery(kind, about):
    return icmp6(kind, bytes(4) + packed(about))


def bootp(operation=1, client=GUEST_MAC):
    return (bytes([operation, 1, 6]) + bytes(25) + mac_bytes(client) + bytes(202)
            + bytes.fromhex("63825363350101ff"))
