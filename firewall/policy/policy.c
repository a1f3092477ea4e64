#include "firewall/policy/policy.h"

#include <netdb.h>
#include <string.h>
#include <strings.h>

#include "core/config/ini.h"
#include "core/digest.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "firewall/host_prefixes.h"
#include "firewall/policy/builtin.h"

#define ADDRESSES_PER_NAME_MAX 64

static const char *const mode_names[] = {
	[MODE_ISOLATED] = "isolated", [MODE_CONTROLLED] = "controlled", [MODE_INTERNET] = "internet"
};

struct policy_loader {
	struct policy *policy;
	json_t *resolved;
	json_t *lines_seen; /* of the keys that take one value */
	bool replayed;
	struct list_source lists;
};

typedef int key_reader(struct policy_loader *l, const struct ini_entry *entry, struct err *e);

const char *policy_mode_name(enum policy_mode mode)
{
	return mode_names[mode];
}

const char *policy_keep(struct policy *policy, const char *text)
{
	names_add(&policy->strings, text);
	return policy->strings.items[policy->strings.count - 1];
}

static json_t *look_up(const char *name, struct err *e)
{
	struct addrinfo *found;
	const int cause =
		getaddrinfo(name, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found);
	char text[NI_MAXHOST];

	if (cause) {
		err_set(e, 0, "cannot resolve %s: %s; check the name, or give its address", name,
			gai_strerror(cause));
		return NULL;
	}
	json_t *addresses = json_build("[]");

	for (const struct addrinfo *at = found;
	     at && json_array_size(addresses) < ADDRESSES_PER_NAME_MAX; at = at->ai_next) {
		if (getnameinfo(at->ai_addr, at->ai_addrlen, text, sizeof(text), NULL, 0,
				NI_NUMERICHOST) == 0)
			json_push(addresses, json_text(text));
	}
	freeaddrinfo(found);
	return addresses;
}

static int add_named(const struct policy_loader *l, struct rules *rules, struct rule_text *parsed,
		     struct err *e)
{
	json_t *addresses = json_object_get(l->resolved, parsed->host);
	const json_t *address;
	size_t i;

	if (!addresses && l->replayed)
		return err_set(e, 0, "the manifest does not say what %s resolved to", parsed->host);
	if (!addresses) {
		addresses = look_up(parsed->host, e);
		if (!addresses)
			return -1;
		json_put(l->resolved, parsed->host, addresses);
	}
	json_array_foreach(addresses, i, address) {
		if (prefix_parse(json_is_string(address) ? json_string_value(address) : "",
				 &parsed->rule.prefix, e) < 0)
			return -1;
		rules_add(rules, &parsed->rule);
	}
	return 0;
}

static int add_rule(const struct policy_loader *l, const struct ini_entry *entry,
		    struct rule_text *parsed, struct err *e)
{
	struct policy *policy = l->policy;
	struct rules *rules =
		text_equal(entry->section, "inbound") ? &policy->inbound : &policy->egress;
	scoped_free char *text = text_format("%s = %s", entry->key,
					     text_equal(entry->key, "resolver")
						     ? ip_format(&parsed->rule.prefix.base).text
						     : parsed->canonical);
	/* A rule that a reload leaves as it was keeps its counter. */
	scoped_free char *identity = text_format("%s %s", entry->section, text);
	scoped_free char *counter =
		text_format("rule_%.16s", digest_of(identity, strlen(identity)).hex);

	if (policy->egress.count + policy->inbound.count >= POLICY_RULES_MAX)
		return err_set(e, 0, "a policy has at most %d rules", POLICY_RULES_MAX);
	parsed->rule.allow = !text_equal(entry->key, "deny");
	parsed->rule.line = entry->line;
	parsed->rule.text = policy_keep(policy, text);
	parsed->rule.counter = policy_keep(policy, counter);
	parsed->rule.label = parsed->label[0] ? policy_keep(policy, parsed->label) : NULL;
	if (parsed->place == PLACE_NAME)
		return add_named(l, rules, parsed, e);
	rules_add(rules, &parsed->rule);
	if (parsed->place == PLACE_ANY) {
		parsed->rule.prefix.base.family = IP_V6;
		rules_add(rules, &parsed->rule);
	}
	return 0;
}

static int read_rule(struct policy_loader *l, const struct ini_entry *entry, struct err *e)
{
	struct rule_text parsed;

	return rule_parse(entry->value, &parsed, e) < 0 ? -1 : add_rule(l, entry, &parsed, e);
}

static int read_addresses(struct policy_loader *l, const struct ini_entry *entry, struct err *e)
{
	const bool resolver = text_equal(entry->key, "resolver");
	const bool dhcp = text_equal(entry->key, "dhcp");
	struct prefixes *list = dhcp ? &l->policy->dhcp_servers : &l->policy->routers;
	scoped_free char *copy = text_copy(entry->value);
	char *rest = NULL;
	struct ip ip;

	for (const char *word = strtok_r(copy, " \t,", &rest); word;
	     word = strtok_r(NULL, " \t,", &rest)) {
		if (ip_parse(word, &ip, e) < 0)
			return -1;
		if (dhcp && ip.family != IP_V4)
			return err_set(e, 0, "dhcp takes an IPv4 address; DHCPv6 is not supported");
		struct rule_text pinhole = { .rule = { .prefix = prefix_single(&ip),
						       .has_ports = true,
						       .first_port = 53,
						       .last_port = 53 },
					     .label = "resolver" };

		prefixes_add(resolver ? &l->policy->resolvers : list, prefix_single(&ip));
		if (resolver && add_rule(l, entry, &pinhole, e) < 0)
			return -1;
	}
	return 0;
}

static int read_mode(struct policy_loader *l, const struct ini_entry *entry, struct err *e)
{
	for (size_t i = 0; i < ARRAY_LEN(mode_names); i++) {
		if (strcasecmp(entry->value, mode_names[i]) == 0) {
			l->policy->mode = (enum policy_mode)i;
			return 0;
		}
	}
	return err_set(e, 0, "unknown mode '%.60s'; use isolated, controlled or internet",
		       entry->value);
}

static int read_ipv6(struct policy_loader *l, const struct ini_entry *entry, struct err *e)
{
	return units_switch(entry->value, &l->policy->ipv6, e);
}

static int read_rate(struct policy_loader *l, const struct ini_entry *entry, struct err *e)
{
	struct policy *policy = l->policy;
	const size_t len = strlen(entry->value);

	policy->rate_in_packets = len > 3 && strcasecmp(entry->value + len - 3, "pps") == 0;
	/* "Mb/s" means bits to most people, and sizes here are bytes. */
	const bool in_bytes = len > 3 && strcasecmp(entry->value + len - 2, "/s") == 0 &&
			      strchr("BKMG", entry->value[len - 3]);
	scoped_free char *amount =
		text_format("%.*s", (int)len - (policy->rate_in_packets ? 3 : 2), entry->value);

	if (policy->rate_in_packets
		    ? units_number(text_trim(amount), 1, 100000000, &policy->rate, e) == 0
		    : in_bytes && units_size(amount, &policy->rate, e) == 0 &&
			      policy->rate >= KIB && policy->rate <= 10 * GIB)
		return 0;
	return err_set(e, 0,
		       "'%.60s' is not a rate; write bytes like 10MiB/s (1KiB/s to 10GiB/s), or "
		       "packets like 500pps",
		       entry->value);
}

static int read_quota(struct policy_loader *l, const struct ini_entry *entry, struct err *e)
{
	if (units_size(entry->value, &l->policy->upload_quota, e) < 0)
		return -1;
	return l->policy->upload_quota
		       ? 0
		       : err_set(e, 0, "a quota of 0 is ambiguous; leave it out for no limit");
}

static int read_listen(struct policy_loader *l, const struct ini_entry *entry, struct err *e)
{
	return ip_parse(entry->value, &l->policy->gateway, e);
}

static int read_gateway_setting(struct policy_loader *l, const struct ini_entry *entry,
				struct err *e)
{
	return gateway_settings_read(&l->policy->gateway_settings, entry, &l->lists, e);
}

static const struct {
	const char *section;
	const char *key;
	key_reader *read;
	bool repeats;
} keys[] = {
	{ "egress", "mode", read_mode, false },
	{ "egress", "router", read_addresses, true },
	{ "egress", "resolver", read_addresses, true },
	{ "egress", "dhcp", read_addresses, true },
	{ "egress", "allow", read_rule, true },
	{ "egress", "deny", read_rule, true },
	{ "egress", "ipv6", read_ipv6, false },
	{ "egress", "rate_limit", read_rate, false },
	{ "egress", "upload_quota", read_quota, false },
	{ "inbound", "allow", read_rule, true },
	{ "inbound", "deny", read_rule, true },
	{ "gateway", "listen", read_listen, false },
	{ "gateway", NULL, read_gateway_setting, false }, /* any other key */
};

static int on_entry(void *context, const struct ini_entry *entry, struct err *e)
{
	struct policy_loader *l = context;

	/* Keys, and the names of list files, become keys in JSON. */
	if (entry->key && !(text_is_utf8(entry->key) && text_is_utf8(entry->value)))
		return err_set(e, 0, "this line is not UTF-8; save the file as UTF-8");
	for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
		if (!text_equal(keys[i].section, entry->section) || *entry->argument)
			continue;
		if (!entry->key)
			return 0;
		if (keys[i].key && !text_equal(keys[i].key, entry->key))
			continue;
		if (!*entry->value)
			return err_set(e, 0, "%s has no value; give one, or remove the line",
				       entry->key);
		if (!(keys[i].key ? keys[i].repeats : gateway_key_repeats(entry->key)) &&
		    json_object_get(l->lines_seen, entry->key))
			return err_set(e, 0, "%s is already set on line %u; keep one", entry->key,
				       (unsigned int)json_get_count(l->lines_seen, entry->key));
		json_put(l->lines_seen, entry->key, json_count(entry->line));
		return keys[i].read(l, entry, e);
	}
	if (!entry->key)
		return err_set(e, 0,
			       "unknown section; a policy has [egress], [inbound] and [gateway]");
	return err_set(e, 0,
		       "unknown key '%.60s' in [%s]; check its spelling in tapwitness-policy(5)",
		       entry->key, entry->section);
}

int policy_load(struct policy *policy, const struct policy_source *source,
		const struct prefixes *host, struct err *e)
{
	scoped_json json_t *lines_seen = json_build("{}");
	struct policy_loader loader = { policy,
					source->resolved,
					lines_seen,
					source->replayed,
					{ source->path, source->lists, source->replayed } };

	*policy = (struct policy){ .gateway = { IP_V4, { 198, 18, 0, 1 } } };
	gateway_settings_init(&policy->gateway_settings);
	if (ini_visit(source->path, source->text, source->len, on_entry, &loader, e) < 0)
		return -1;
	prefixes_sort(&policy->routers);
	prefixes_sort(&policy->resolvers);
	prefixes_sort(&policy->dhcp_servers);
	builtin_add(policy, host);
	return 0;
}

int policy_load_file(struct policy *policy, struct policy_source *source, const char *path,
		     struct err *e)
{
	scoped_prefixes struct prefixes host = { 0 };

	if (policy_source_read(source, path, e) < 0 || host_prefixes(&host, e) < 0)
		return -1;
	return policy_load(policy, source, &host, e);
}

void policy_free(struct policy *policy)
{
	prefixes_free(&policy->routers);
	prefixes_free(&policy->resolvers);
	prefixes_free(&policy->dhcp_servers);
	free(policy->egress.items);
	free(policy->inbound.items);
	names_free(&policy->strings);
	gateway_settings_free(&policy->gateway_settings);
	*policy = (struct policy){ 0 };
}

int policy_source_read(struct policy_source *source, const char *path, struct err *e)
{
	*source = (struct policy_source){ .path = text_copy(path),
					  .resolved = json_build("{}"),
					  .lists = json_build("{}") };
	source->text = ini_read(path, &source->len, e);
	return source->text ? 0 : -1;
}

void policy_source_free(struct policy_source *source)
{
	free(source->path);
	free(source->text);
	json_decref(source->resolved);
	json_decref(source->lists);
	*source = (struct policy_source){ 0 };
}
