"""Real runs that are over at once, for tests of what is done with bundles afterwards."""
from network import GUEST_MAC, mac_bytes, transmit


def run(tw, *args, name="vm"):
    """Needs a tap0."""
    out = tw("record", "--name", name, "--interface", "tap0", "--ring-size", "1MiB", *args, "--",
             "true").stdout
    return tw.bundle(out)


def play(tw, tap, frames, *args, name="vm"):
    """A run whose guest sent these frames, or was sent them if they are from another MAC."""
    tw.start(*args, name=name)
    tw.wait_for_link(name=name)
    for frame in frames:
        if frame[6:12] == mac_bytes(GUEST_MAC):
            tap.write(frame)
        else:
            transmit(tap.name, [frame])
    return tw.stop(name=name)
