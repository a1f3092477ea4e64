"""The bucket's rules."""
from xml.etree import ElementTree

import pytest


def rules(bucket):
    return {rule["ID"]: rule
            for rule in bucket.call("get_bucket_lifecycle_configuration")["Rules"]}


def test_apply_keeps_other_peoples_rules(tw, bucket):
    assert "no rule expires it" in tw("lifecycle", "check", status=3).stdout
    bucket.expire(3, "logs/<&>", name="the <logs> & more")
    theirs = rules(bucket)
    assert "tapwitness-raw" in tw("lifecycle", "apply", "--dry-run").stdout
    assert rules(bucket) == theirs
    tw("lifecycle", "apply")
    bucket.configure(tw, "[retention]\nraw = 36h\nfailed = 10s\nexport = forever")
    assert "earlier than forever" in tw("lifecycle", "check", status=3).stdout
    assert "from 30d to 2d" in tw("lifecycle", "apply", status=3).stderr
    tw("lifecycle", "apply", "--shorten")
    assert {rule["Filter"]["Prefix"]: rule["Expiration"]["Days"]
            for rule in rules(bucket).values()} == {"logs/<&>": 3, "evidence/": 2, "samples/": 1}
    assert theirs.items() <= rules(bucket).items()
    bucket.configure(tw, prefix="host2/")
    tw("lifecycle", "apply")
    assert len(rules(bucket)) == 6
    assert tw.json("lifecycle", "check")["classes"][0]["expires_after_days"] == 30


def test_the_shortest_overlap_wins(tw, minio):
    minio.configure(tw, "[retention]\nfailed = forever")
    assert "cleanup --remote" in tw("lifecycle", "check", status=3).stdout
    minio.configure(tw, timeout="4s")
    minio.expire(7, "evi")
    assert "'theirs' expires it after 7d, earlier than 30d" in tw(
        "lifecycle", "apply", status=3).stdout


DAYS = "<Status>Enabled</Status><Expiration><Days>{}</Days></Expiration>"


@pytest.mark.parametrize("rule, alone, beside_ours", [
    ("<Prefix>evidence/</Prefix>" + DAYS.format(29), 3, 3),
    ("<Prefix>evidence/</Prefix>" + DAYS.format(30), 0, 0),
    ("<Filter><Prefix>evidence/vm</Prefix></Filter>" + DAYS.format(29), 3, 3),
    ("<Filter><Prefix>evidence/vm</Prefix></Filter>" + DAYS.format(30), 3, 0),
    ("<Filter/>" + DAYS.format(400), 0, 0),
    ("<Filter/>" + DAYS.format(1).replace("Enabled", "Disabled"), 3, 0),
    ("<Filter><Tag><Key>a</Key><Value/></Tag></Filter>" + DAYS.format(1), 3, 0),
    ("<Filter><And><Prefix>e</Prefix><ObjectSizeGreaterThan>9</ObjectSizeGreaterThan></And>"
     "</Filter>" + DAYS.format(1), 3, 3),
    ("<Filter/><Status>Enabled</Status><Expiration><Date>2099-01-01T00:00:00Z</Date></Expiration>",
     3, 3),
])
@pytest.mark.once
def test_every_form_of_rule_is_understood(tw, proxy, rule, alone, beside_ours):
    ours = tw("lifecycle", "show").stdout
    for rest, status in [("<LifecycleConfiguration>\n</LifecycleConfiguration>", alone),
                         (ours, beside_ours)]:
        xml = rest.replace("\n", f"<Rule><ID>x</ID>{rule}</Rule>", 1)
        proxy.fault = lambda x: "lifecycle" in x.path and x.answer(200, xml.encode())
        tw("lifecycle", "check", status=status)


def test_a_bucket_with_versions_needs_more(tw, locked):
    locked.expire(30, "evidence/")
    assert "only hidden" in tw("lifecycle", "check", status=3).stdout
    tw("lifecycle", "apply")
    ours = [rule for name, rule in rules(locked).items() if name.startswith("tapwitness-raw")]
    assert ours[0]["NoncurrentVersionExpiration"]["NoncurrentDays"] == 7
    assert ours[1]["Expiration"] == {"ExpiredObjectDeleteMarker": True}


def test_what_cannot_be_read_is_not_replaced(tw, proxy):
    for fault in (lambda x: x.refuse(403, "AccessDenied"), lambda x: x.answer(200, b"<html>"),
                  lambda x: x.refuse(501, "NotImplemented")):
        proxy.fault = lambda x: "lifecycle" in x.path and fault(x)
        tw("lifecycle", "check", status=4)
        tw("lifecycle", "apply", status=4)
    proxy.fault = lambda x: False
    for prefix in ('""', "e"):
        proxy.configure(prefix=prefix)
        tw("lifecycle", "apply", status=2)
    assert {method for method, _ in proxy.seen} == {"GET"}


def test_doctor_really_tries_the_store(tw, minio, proxy):
    assert "no rule expires it" in tw("doctor", "--store", status=3).stdout
    tw("lifecycle", "apply")
    assert "wrote, read and listed" in tw("doctor", "--store").stdout and not minio.keys()
    proxy.fault = lambda x: "lifecycle" in x.path and x.refuse(403, "AccessDenied")
    tw("doctor", "--store", status=4)
    proxy.fault = lambda x: x.command == "PUT" and x.answer(200)
    assert "cannot read" in tw("doctor", "--store", status=3).stdout


class AwsRules:
    """Keeps a bucket's rules, and refuses the lists that AWS is reported to refuse."""

    def __init__(self, rules):
        self.xml = f"<LifecycleConfiguration>{rules}</LifecycleConfiguration>"

    def __call__(self, x):
        if "lifecycle" not in x.path:
            return False
        if x.command == "GET":
            return x.answer(200, self.xml.encode())
        forms = [[part.tag for part in rule if part.tag.endswith(("}Prefix", "}Filter"))]
                 for rule in ElementTree.fromstring(x.body())]
        if any(len(form) != 1 for form in forms):
            return x.refuse(400, "MalformedXML")
        if any(form != forms[0] for form in forms):
            return x.refuse(400, "InvalidRequest",
                            "Filter element can only be used in Lifecycle V2.")
        self.xml = x.body().decode()
        return x.answer(200)


@pytest.mark.parametrize("old, new", [
    ("<Prefix>logs/ &amp; é</Prefix>", "<Filter><Prefix>logs/ &amp; é</Prefix></Filter>"),
    ("<Prefix/>", "<Filter><Prefix/></Filter>"),
    ("\n <Prefix ><![CDATA[<Prefix>]]></Prefix >\n",
     "\n <Filter><Prefix ><![CDATA[<Prefix>]]></Prefix ></Filter>\n"),
    ("", "<Filter></Filter>"),
])
def test_an_old_style_rule_keeps_its_meaning_beside_ours_on_aws(tw, proxy, old, new):
    rule = ("<Rule><ID>é &lt;Prefix></ID>{}" + DAYS.format(400) + "<Transition><Days>90</Days>"
            "<StorageClass>GLACIER</StorageClass></Transition></Rule>")
    proxy.fault = aws = AwsRules(rule.format(old))
    tw("lifecycle", "apply")
    first = aws.xml
    assert rule.format(new) in first and first.count("<Rule>") == 5
    tw("lifecycle", "apply")
    assert aws.xml == first


def test_an_old_style_rule_expires_the_same_keys_on_minio(tw, minio):
    def expiry():
        return {key: minio.call("head_object", Key=key).get("Expiration")
                for key in ("logs/a", "log", "other")}

    minio.call("put_bucket_lifecycle", LifecycleConfiguration={"Rules": [
        {"ID": "old", "Prefix": "logs/", "Status": "Enabled", "Expiration": {"Days": 3}}]})
    for key in ("logs/a", "log", "other"):
        minio.put(key)
    before = expiry()
    assert [key for key in before if before[key]] == ["logs/a"]
    minio.configure(tw, "[retention]\nraw = forever\nfailed = forever\nexport = forever\n"
                        "samples_remote = forever")
    tw("lifecycle", "apply")
    assert rules(minio)["old"]["Prefix"] == "logs/"
    minio.configure(tw)
    tw("lifecycle", "apply")
    assert rules(minio)["old"]["Filter"] == {"Prefix": "logs/"} and expiry() == before
