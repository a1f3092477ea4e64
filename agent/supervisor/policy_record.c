#include "agent/supervisor/policy_record.h"

#include <unistd.h>

#include "agent/supervisor/priority.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "firewall/policy/named_rules.h"

#define POLICIES_MAX 1000
#define WARNINGS_MAX 10
/* What one rule's counter takes in the manifest, with room to spare. */
#define MANIFEST_BYTES_PER_RULE 400

static char *numbered(const char *stem, size_t number, const char *suffix)
{
	return number ? text_format("%s.%zu.%s", stem, number, suffix)
		      : text_format("%s.%s", stem, suffix);
}

/* Removes the files that an entry of the history names. */
static void remove_files(struct bundle *bundle, const json_t *entry)
{
	static const char *const keys[] = { "file", "ruleset", "lists", "expected" };

	for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
		const char *path = json_get_text(entry, keys[i]);

		if (!*path)
			continue;
		unlinkat(bundle->dir, path, 0);
		json_object_del(bundle->files, path);
	}
}

/* Adds KEY.json or KEY.N.json, unless value is empty, and names it in the entry. */
static int add_json(struct bundle *bundle, json_t *entry, const char *key, size_t number,
		    const json_t *value, struct err *e)
{
	if (!json_object_size(value) && !json_array_size(value))
		return 0;
	scoped_free char *file = numbered(key, number, "json");
	scoped_free char *text = json_pretty(value);

	json_put(entry, key, json_text(file));
	return bundle_add_file(bundle, file, text, strlen(text), e);
}

/* As lines for the operator. They are few enough for one message to whoever starts the run. */
static json_t *list_warnings(const struct loaded_policy *loaded)
{
	scoped_json json_t *warnings = json_build("[]");
	scoped_names struct names lines = { 0 };

	named_rules_warn(&loaded->policy, warnings);
	for (size_t i = 0; i < json_array_size(warnings) && i < WARNINGS_MAX; i++) {
		const json_t *warning = json_array_get(warnings, i);

		names_format(&lines, "%s:%u: warning: %s", loaded->source.path,
			     (unsigned int)json_get_count(warning, "line"),
			     json_get_text(warning, "warning"));
	}
	if (json_array_size(warnings) > WARNINGS_MAX)
		names_format(&lines, "%s: warning: and %zu more; see 'tapwitness policy check'",
			     loaded->source.path, json_array_size(warnings) - WARNINGS_MAX);
	return json_names(&lines);
}

int policy_record_add(struct policy_record *r, const struct loaded_policy *loaded, struct err *e)
{
	struct bundle *bundle = r->inputs->bundle;
	const size_t number = json_array_size(r->history);
	scoped_free char *policy_file = numbered("policy", number, "conf");
	scoped_free char *ruleset_file = numbered("ruleset", number, "nft");
	scoped_json json_t *expected = expected_to_json(&loaded->policy.expected);
	scoped_ruleset struct ruleset ruleset = { 0 };

	if (number >= POLICIES_MAX)
		return err_set(e, 0, "a bundle takes at most %d policies; start a new run",
			       POLICIES_MAX);
	if (compile_guest(&ruleset, &loaded->policy, &r->enforcer->guest, e) < 0)
		return -1;
	scoped_free char *rules = ruleset_render(&ruleset);
	const size_t counters = json_object_size(ruleset.tables[FAMILY_NETDEV].counters);

	if (bundle_reserve_seal(bundle, counters * MANIFEST_BYTES_PER_RULE, e) < 0 ||
	    bundle_add_file(bundle, policy_file, loaded->source.text, loaded->source.len, e) < 0)
		return -1;
	scoped_json json_t *entry = json_build(
		"{sn ss ss ss sO so}", "time", "file", policy_file, "ruleset", ruleset_file, "mode",
		policy_mode_name(loaded->policy.mode), "resolved", loaded->source.resolved,
		"host_prefixes", prefixes_to_json(&loaded->host));

	/* The policy's own text does not show what its list files and built-in lists held. */
	if (bundle_add_file(bundle, ruleset_file, rules, strlen(rules), e) < 0 ||
	    add_json(bundle, entry, "lists", number, loaded->source.lists, e) < 0 ||
	    add_json(bundle, entry, "expected", number, expected, e) < 0) {
		remove_files(bundle, entry);
		return -1;
	}
	json_put(entry, "warnings", list_warnings(loaded));
	json_push(r->history, json_incref(entry));
	policy_record_stamp(r);
	bundle_event(bundle, number ? "policy_reloaded" : "policy_in_force",
		     json_build("{ss}", "file", policy_file));
	return 0;
}

void policy_record_stamp(struct policy_record *r)
{
	json_put(json_array_get(r->history, json_array_size(r->history) - 1), "time",
		 json_time(clock_wall()));
}

void policy_record_withdraw(struct policy_record *r, const struct err *why)
{
	const size_t last = json_array_size(r->history) - 1;

	remove_files(r->inputs->bundle, json_array_get(r->history, last));
	json_array_remove(r->history, last);
	bundle_event(r->inputs->bundle, "reload_undone",
		     json_build("{so}", "reason", json_text(why->text)));
}

#define UNCHECKED "%s forgery is not checked on %s, which has no %s"

static void list_unchecked(const struct policy_record *r, bool ipv6, struct names *lines)
{
	for (uint32_t i = 0; i < r->inputs->nic_count; i++) {
		const struct nic_spec *nic = &r->inputs->nics[i].spec;

		if (!nic->has_mac)
			names_format(lines, UNCHECKED, "MAC", nic->name, "mac=");
		if (!nic_spec_has_address(nic, IP_V4))
			names_format(lines, UNCHECKED, "IP", nic->name,
				     nic->ips.count ? "IPv4 ip=" : "ip=");
		if (ipv6 && !nic_spec_has_address(nic, IP_V6))
			names_format(lines, UNCHECKED, "IPv6", nic->name, "IPv6 ip=");
	}
}

void policy_record_read_counters(struct policy_record *r)
{
	WITH_PRIORITY(PRIORITY_ORDINARY);
	struct err e;

	r->read_at = clock_steady();
	if (counters_read(&r->enforcer->counters, r->enforcer->reader,
			  r->enforcer->guest.table.text, &e) < 0)
		log_error(&e);
}

void policy_record_describe(const struct policy_record *r, const struct loaded_policy *loaded,
			    const struct lease_record *lease)
{
	const json_t *latest = json_array_get(r->history, json_array_size(r->history) - 1);
	scoped_names struct names unchecked = { 0 };

	list_unchecked(r, loaded->policy.ipv6, &unchecked);
	json_t *policy = json_build(
		"{so ss ss ss sb sb so}", "path", json_text(loaded->source.path), "mode",
		policy_mode_name(loaded->policy.mode), "on_full",
		r->inputs->spec->on_full == ON_FULL_CUT ? "cut" : "continue", "table",
		r->enforcer->guest.table.text, "flush_proof", r->enforcer->owned, "hooks_by_name",
		r->enforcer->guest.hooks_by_name, "unchecked", json_names(&unchecked));

	lease_record_describe(lease, policy);
	json_put(policy, "history", json_incref(r->history));
	json_merge(policy, json_build("{sO*}", "warnings", json_object_get(latest, "warnings")));
	counters_describe(&r->enforcer->counters, policy);
	json_merge(r->inputs->bundle->manifest,
		   json_build("{ss so}", "containment", "enforced", "policy", policy));
}

void policy_record_log_warnings(const json_t *manifest)
{
	json_each_item(json_object_get(json_object_get(manifest, "policy"), "warnings"), i, line)
		log_line("%s", json_as_text(line));
}

void policy_record_roll(struct policy_record *r, const struct loaded_policy *loaded)
{
	struct err e;

	json_decref(r->history);
	r->history = json_build("[]");
	counters_roll(&r->enforcer->counters);
	if (policy_record_add(r, loaded, &e) == 0)
		return;
	log_error(&e);
	BUNDLE_GAP(r->inputs->bundle, GAP_WRITE_ERROR, "policy.conf", clock_wall(), clock_wall(), 2,
		   UNIT_FILES, false);
}
