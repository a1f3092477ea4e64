"""Holds the man pages, --help and the tables of settings together, and follows the docs' links."""
import collections
import math
import os
import re
import subprocess

import pytest

from network import sh

pytestmark = pytest.mark.once

CONFIG, POLICY = "tapwitness.conf.5", "tapwitness-policy.5"
# The folder with the tables of struct setting that each page describes.
TABLES = {CONFIG: "core/config", POLICY: "firewall/policy"}
UNITS = {"": 1, "B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40,
         "ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
C_UNITS = {"KIB": "1KiB", "MIB": "1MiB", "GIB": "1GiB", "SECOND": "1s", "MINUTE": "1m",
           "HOUR": "1h", "DAY": "1d"}
Entry = collections.namedtuple("Entry", "shape default text")


def amount(text):
    """Bytes, milliseconds or a count; any other text stays as it is."""
    match = re.fullmatch(rf"(\d+)({'|'.join(UNITS)})", text)
    return int(match[1]) * UNITS[match[2]] if match else text


def part_of(checkout, page, heading):
    return re.search(rf"^\.S[hs] {heading}\n(.*?)^\.S[hs] ", (checkout / "man" / page).read_text(),
                     re.M | re.S)[1]


def flags_in(mdoc):
    """Those in the tags of lists, each with the default that its tag states or None."""
    flags = {}
    for tag in re.findall(r"^\.It .*", mdoc, re.M):
        default = re.search(r" Pq default (.*)", tag)
        flags |= {flag: default and default[1] for flag in re.findall(r"\bFl -([\w-]+)", tag)}
    return flags


def flags_in_help(text):
    """Each with the one word in parentheses that ends its line, which is its default, or None."""
    return {flag: (re.findall(r"\(([^\s)]+)(?:; .*)?\)$", help) or [None])[0]
            for flag, help in re.findall(r"^  --([\w-]+)(.*(?:\n {3,}.*)?)", text, re.M)}


def verb_entries(checkout):
    text = (checkout / "man/tapwitness.8").read_text()
    entries, depth = {}, 0
    for line in text.split(".Sh VERBS\n")[1].split("\n.Sh ")[0].splitlines():
        depth += line.startswith(".Bl") - line.startswith(".El")
        if depth == 1 and line.startswith(".It "):
            verb = re.match(r"\.It Cm((?: [a-z-]+)+)", line)[1].strip()
            assert verb not in entries
            entries[verb] = ""
        if depth and entries:
            entries[verb] += line + "\n"
    return entries


def key_entries(checkout, page):
    """By section and key. A run's settings are under "record", as in their table."""
    text = re.sub(".\b", "", sh("mandoc", "-Tascii", "-Owidth=1000", checkout / "man" / page))
    entries, section = {}, None
    for block in re.findall(r"^ {0,5}\S.*(?:\n+ {6,}.*)*", text, re.M):
        if not block.startswith(" "):
            section = "record" if block == "SETTINGS OF A RUN" else None
        elif heading := re.match(r"   \[(\w+)", block):
            section = heading[1]
        elif item := re.match(r" {5}(\w+) = (.*?)(?: \(default (.*)\))?\n(.*)", block):
            assert (section, item[1]) not in entries
            entries[section, item[1]] = Entry(item[2], item[3], block[item.start(4):])
    return entries


def run_settings(checkout):
    return {key.replace("_", "-"): entry.default
            for (section, key), entry in key_entries(checkout, CONFIG).items()
            if section == "record"}


def table_keys(checkout, page):
    """A row begins with its section and key, or with a macro that begins with the section."""
    keys = set()
    for path in (checkout / TABLES[page]).glob("*.c"):
        source = path.read_text()
        macros = dict(re.findall(r'^#define (\w+)\(.*\) "(\w+)",', source, re.M))
        for table in re.findall(r"struct setting \w+\[\] = \{\n(.*?)\t\{ 0 \},", source, re.S):
            for row in re.findall(r"^\t\{ (.*)", table, re.M):
                first, key = re.findall(r"\w+", row)[:2]
                keys.add((macros.get(first, first), key))
    return keys


def test_each_verb_has_an_entry_with_exactly_its_flags_and_their_defaults(tw, checkout):
    entries = verb_entries(checkout)
    assert set(entries) == set(re.findall(r"^  (\w.*?) *[A-Z]", tw("--help").stdout, re.M))
    common = flags_in(part_of(checkout, "tapwitness.8", "Flags of every verb"))
    settings = run_settings(checkout)
    for verb, entry in entries.items():
        stated = flags_in(entry)
        if "Ar settings" in entry.splitlines()[0]:
            stated |= settings
        helped = flags_in_help(tw(*verb.split(), "--help").stdout)
        assert set(helped) == {*stated, *common}, verb
        assert stated == {flag: helped[flag] for flag in stated}, verb


def test_the_page_of_the_self_check_has_exactly_its_flags_and_targets(build, checkout):
    page = (checkout / "man/tapwitness-selfcheck.1").read_text()
    helped = sh(build / "tapwitness-selfcheck", "--help")
    assert flags_in(page) == flags_in_help(helped)
    assert (set(re.findall(r"^\.It Cm (\w+):", page, re.M))
            == set(re.findall(r"(?<!:)\b([a-z]+):[A-Z]", helped)))


@pytest.mark.parametrize("name, flag", [("wrap", "fail-on"), ("image", "size")])
def test_the_page_of_a_script_has_exactly_its_flags(checkout, name, flag):
    script = checkout / f"units/tapwitness-{name}"
    stated = flags_in((checkout / f"man/{script.name}.8").read_text())
    assert set(stated) == set(re.findall(r"--(\w[\w-]+)", sh(script, "--help"))) - {"help"}
    assert stated[flag] == re.search(rf"{flag.replace('-', '_')}=([\w,-]+)", script.read_text())[1]


@pytest.mark.parametrize("page", TABLES)
def test_a_page_has_exactly_the_keys_of_its_tables_each_in_its_section(checkout, page):
    assert set(key_entries(checkout, page)) == table_keys(checkout, page)


def test_each_setting_of_a_run_is_a_flag_of_start(tw, checkout):
    settings = {key.replace("_", "-") for section, key in table_keys(checkout, CONFIG)
                if section == "record"}
    assert (set(flags_in_help(tw("start", "--help").stdout)) - {"name", "config", "state", "help"}
            == settings)


@pytest.mark.parametrize("section, page, source, opening", [
    ("record", CONFIG, "spec.c", "*spec = (struct spec){"),
    ("job", CONFIG, "job_profile.c", "*profile = (struct job_profile){"),
    ("s3", CONFIG, "storage.c", "*store = (struct store_settings){"),
    ("retention", CONFIG, "storage.c", "*retention = (struct retention){"),
    ("notify", CONFIG, "config.c", ".notify = {"),
    ("gateway", POLICY, "gateway_settings.c", "*settings = (struct gateway_settings){"),
])
def test_a_value_that_a_setting_starts_with_is_its_stated_default(checkout, section, page, source,
                                                                  opening):
    """No output shows most of these, so they are read from the struct's initializer."""
    entries = key_entries(checkout, page)
    text = (checkout / TABLES[page] / source).read_text().split(opening)[1]
    members = text.split("};" if opening.startswith("*") else "}")[0]
    values = {}
    for key, value in re.findall(r"(?:\.|\[CLASS_)(\w+)\]? = ([^,{}]+)(?=[,}]|$)", members):
        factors = [amount(C_UNITS.get(word, word)) for word in value.strip().split(" * ")]
        if all(isinstance(factor, int) for factor in factors):
            values[key.lower()] = math.prod(factors)
        elif literal := re.fullmatch(r'text_copy\("(.*)"\)\s*', value):
            values[key] = literal[1].replace("\\", "")
    values = {key: value for key, value in values.items() if (section, key) in entries}
    assert values
    assert values == {key: amount(entries[section, key].default or "") for key in values}


@pytest.mark.parametrize("section, key, other", [
    ("egress", "mode", "internet"), ("egress", "ipv6", "on"), ("gateway", "listen", "198.18.0.9"),
    ("gateway", "transparent", "on"), ("gateway", "dhcp", "on"), ("gateway", "ports", "80"),
])
def test_a_stated_default_of_a_policy_leaves_the_rules_as_they_are(tw, checkout, section, key,
                                                                   other):
    def rules(line):
        mode = "[egress]\nmode = controlled\n" if section == "gateway" else ""
        (tw.folder / "policy").write_text(
            f"{mode}[gateway]\nupstream = 192.0.2.53\n[{section}]\n{line}\n")
        return tw("firewall", "render", "--policy", tw.folder / "policy", "--interface",
                  "tap0,mac=52:54:00:00:00:83,ip=198.18.0.2").stdout

    default = key_entries(checkout, POLICY)[section, key].default
    assert rules(f"{key} = {default}") == rules("") != rules(f"{key} = {other}")


def refuses(tw, page, section, key, value):
    """Whether the error is about that value. A section that lacks other keys has another."""
    path = tw.folder / "probe"
    path.write_text(f"[{'job x' if section == 'job' else section}]\n{key} = {value}\n")
    verb = ("policy", "check", path) if page == POLICY else ("--config", path, "status")
    return f"{path}:2: {key}: " in tw(*verb, status=None).stderr


@pytest.mark.parametrize("page", TABLES)
def test_the_stated_ranges_and_words_are_those_that_are_taken(tw, checkout, page):
    for (section, key), entry in key_entries(checkout, page).items():
        def takes(value):
            return not refuses(tw, page, section, key, value)

        assert entry.default is None or takes(entry.default), key
        kind = re.match(r"\w*", entry.shape)[0]
        if kind not in ("size", "time", "number", "rate") or key == "rollover":
            continue
        unit = {"time": "ms", "rate": "B/s"}.get(kind, "")
        stated = re.search(r"(?:From (\S+) to|At least) (\S+)\.(?:\s|$)", entry.text)
        low, *high = [amount(bound.removesuffix("/s")) for bound in stated.groups()
                      if bound] if stated else [0]
        assert takes(f"{low}{unit}") and not takes(f"{low - 1}{unit}"), key
        if high:
            assert takes(f"{high[0]}{unit}") and not takes(f"{high[0] + 1}{unit}"), key
        elif key != "command_timeout":  # which the page bounds by timeout
            assert takes("36500d" if kind == "time" else "1024TiB"), key
        assert takes("off") == bool(re.search(r"\| (off|forever)$", entry.shape)), key


def test_groff_has_no_warning(checkout):
    result = subprocess.run(["groff", "-mdoc", "-ww", "-z", "-Tutf8", *checkout.glob("man/*")],
                            capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")


def prose_of(path):
    return re.sub(r"^ *```.*?^ *```", "", path.read_text(), flags=re.M | re.S)


def links_in(text):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", text))


def anchors_of(path):
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose_of(path), re.M)}


def test_every_link_between_the_pages_leads_somewhere(checkout):
    links = [(page, link) for page in (checkout / "README.md", *checkout.glob("docs/*.md"))
             for link in links_in(prose_of(page)) if "://" not in link]
    broken = []
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or anchor and anchor not in anchors_of(target):
            broken.append(f"{os.path.relpath(page, checkout)}: {link}")
    assert links and not broken


def test_the_readme_lists_each_page_once(checkout):
    table = prose_of(checkout / "README.md").split("\n## Documentation\n")[1].split("\n## ")[0]
    listed = links_in("\n".join(re.findall(r"^\|.*", table, re.M)))
    assert (sorted(link for link in listed if link.startswith("docs/"))
            == sorted(f"docs/{page.name}" for page in checkout.glob("docs/*.md")))
