"""Moves the clocks of tapwitness's processes. The machine's own stay as they are."""


class Skew:
    def __init__(self, tw, library):
        self.tw, self.wall, self.boot, self.ntp = tw, 0, 0, False
        tw.env.update(LD_PRELOAD=str(library), STRESS_SKEW=str(tw.folder / "skew"))
        tw.env["ASAN_OPTIONS"] += ":verify_asan_link_order=0"
        self.set()

    def set(self, by=0, ntp=None):
        self.wall += by
        self.ntp = self.ntp if ntp is None else ntp
        (self.tw.folder / "skew.new").symlink_to(f"{self.wall} {self.boot} {self.ntp:d}")
        (self.tw.folder / "skew.new").replace(self.tw.folder / "skew")
