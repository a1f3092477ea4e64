#include "core/ports.h"
#include "firewall/policy/policy.h"

#include <netdb.h>
#include <strings.h>

#include "core/config/ini.h"
#include "core/digest.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "firewall/host_prefixes.h"
#include "firewall/policy/builtin.h"
#include "firewall/policy/gateway_keys.h"
#include "firewall/policy/gateway_roles.h"
#include "firewall/policy/list_file.h"
#include "firewall/policy/needs.h"

#define ADDRESSES_PER_NAME_MAX 64

struct policy_loader {
	struct policy *policy;
	const struct policy_source *source;
	const char *folder;
	struct list_source lists;
	struct map seen;
	unsigned int gateway_line; /* of the last [gateway] */
};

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

const json_t *policy_source_resolve(const struct policy_source *source, const char *name,
				    struct err *e)
{
	json_t *addresses = json_object_get(source->resolved, name);

	if (addresses)
		return addresses;
	if (source->replayed) {
		err_set(e, 0, "the manifest does not say what %s resolved to", name);
		return NULL;
	}
	addresses = look_up(name, e);
	if (addresses)
		json_put(source->resolved, name, addresses);
	return addresses;
}

static int add_named(const struct policy_source *source, struct rules *rules,
		     struct rule_text *parsed, struct err *e)
{
	const json_t *addresses = policy_source_resolve(source, parsed->host, e);

	if (!addresses)
		return -1;
	json_each_item(addresses, i, address) {
		if (prefix_parse(json_as_text(address), &parsed->rule.prefix, e) < 0)
			return -1;
		rules_add(rules, &parsed->rule);
	}
	return 0;
}

static int add_rule(const struct setting_value *v, struct rule_text *parsed, struct err *e)
{
	const struct setting *s = v->setting;
	struct policy *policy = v->target;
	struct rules *rules =
		text_equal(s->section, "inbound") ? &policy->inbound : &policy->egress;
	scoped_free char *text = text_format("%s = %s", s->key,
					     text_equal(s->key, "resolver")
						     ? ip_format(&parsed->rule.prefix.base).text
						     : parsed->canonical);
	/* A rule that a reload leaves as it was keeps its counter. */
	scoped_free char *identity = text_format("%s %s", s->section, text);
	scoped_free char *counter =
		text_format("rule_%.16s", digest_of(identity, strlen(identity)).hex);

	if (policy->egress.count + policy->inbound.count >= POLICY_RULES_MAX)
		return err_set(e, 0, "a policy has at most %d rules", POLICY_RULES_MAX);
	parsed->rule.allow = !text_equal(s->key, "deny");
	if (parsed->rule.may_be_private &&
	    (parsed->place != PLACE_NAME || !parsed->rule.allow || rules != &policy->egress))
		return err_set(
			e, 0,
			"private goes only with a host name that [egress] allows; leave it out");
	parsed->rule.line = v->line;
	parsed->rule.text = policy_keep(policy, text);
	parsed->rule.counter = policy_keep(policy, counter);
	parsed->rule.label = parsed->label[0] ? policy_keep(policy, parsed->label) : NULL;
	if (parsed->place == PLACE_NAME) {
		parsed->rule.host = policy_keep(policy, parsed->host);
		return add_named(v->context, rules, parsed, e);
	}
	rules_add(rules, &parsed->rule);
	if (parsed->place == PLACE_ANY) {
		parsed->rule.prefix.base.family = IP_V6;
		rules_add(rules, &parsed->rule);
	}
	return 0;
}

static int read_rule(const struct setting_value *v, struct err *e)
{
	struct rule_text parsed;

	return rule_parse(v->text, &parsed, e) < 0 ? -1 : add_rule(v, &parsed, e);
}

static enum need need_of(const struct setting *setting)
{
	enum need need = 0;

	while (need + 1 < NEEDS && !text_equal(need_key(need), setting->key))
		need++;
	return need;
}

static int read_address(const struct setting_value *v, struct err *e)
{
	struct policy *policy = v->target;
	struct prefixes *addresses = setting_member(v);
	bool *goes_without = &policy->goes_without[need_of(v->setting)];
	const bool is_none = strcasecmp(v->text, "none") == 0;
	struct ip ip;

	if (is_none ? addresses->count > 0 : *goes_without)
		return err_set(e, 0, "give addresses or none, not both");
	if (is_none) {
		*goes_without = true;
		return 0;
	}
	if (ip_parse(v->text, &ip, e) < 0)
		return -1;
	if (text_equal(v->setting->key, "dhcp") && ip.family != IP_V4)
		return err_set(e, 0, "give an IPv4 address; DHCPv6 is not supported");
	struct rule_text pinhole = { { .prefix = prefix_single(&ip), .has_ports = true },
				     .label = "resolver" };

	pinhole.rule.first_port = pinhole.rule.last_port = PORT_DNS;
	prefixes_add(addresses, prefix_single(&ip));
	return text_equal(v->setting->key, "resolver") ? add_rule(v, &pinhole, e) : 0;
}

static int read_rate(const struct setting_value *v, struct err *e)
{
	struct policy *policy = v->target;
	const size_t len = strlen(v->text);

	policy->rate_in_packets = len > 3 && strcasecmp(v->text + len - 3, "pps") == 0;
	/* "Mb/s" means bits to most people, and sizes here are bytes. */
	const bool in_bytes = len > 3 && strcasecmp(v->text + len - 2, "/s") == 0 &&
			      strchr("BKMG", v->text[len - 3]);
	scoped_free char *amount =
		text_format("%.*s", (int)len - (policy->rate_in_packets ? 3 : 2), v->text);

	if (policy->rate_in_packets
		    ? units_number(text_trim(amount), 1, 100000000, &policy->rate, e) == 0
		    : in_bytes && units_size(amount, &policy->rate, e) == 0 &&
			      policy->rate >= KIB && policy->rate <= 10 * GIB)
		return 0;
	return err_set(e, 0,
		       "'%.60s' is not a rate; write bytes like 10MiB/s (1KiB/s to 10GiB/s), or "
		       "packets like 500pps",
		       v->text);
}

static int read_listen(const struct setting_value *v, struct err *e)
{
	return ip_parse(v->text, setting_member(v), e);
}

#define AT(member) offsetof(struct policy, member)

/* The rest of [gateway] is gateway_keys, and [expected] is expected_keys. */
static const struct setting keys[] = {
	{ "egress", "mode", setting_choice, AT(mode), .choices = policy_mode_names },
	{ "egress", "router", read_address, AT(routers), .flags = SETTING_WORDS },
	{ "egress", "resolver", read_address, AT(resolvers), .flags = SETTING_WORDS },
	{ "egress", "dhcp", read_address, AT(dhcp_servers), .flags = SETTING_WORDS },
	{ "egress", "allow", read_rule, .flags = SETTING_REPEATS },
	{ "egress", "deny", read_rule, .flags = SETTING_REPEATS },
	{ "egress", "ipv6", setting_switch, AT(ipv6) },
	{ "egress", "rate_limit", read_rate },
	{ "egress", "upload_quota", setting_size, AT(upload_quota), 1 },
	{ "inbound", "allow", read_rule, .flags = SETTING_REPEATS },
	{ "inbound", "deny", read_rule, .flags = SETTING_REPEATS },
	{ "gateway", "listen", read_listen, AT(gateway) },
	{ 0 },
};

static int on_entry(void *context, const struct ini_entry *entry, struct err *e)
{
	struct policy_loader *l = context;
	struct gateway_settings *gateway = &l->policy->gateway_settings;
	const struct setting *own = settings_find(keys, entry->section, entry->key);
	struct setting_value v = {
		own, entry->value, l->policy, l->folder, entry->line, l->source
	};

	if (text_equal(entry->section, "expected")) {
		v.setting = settings_find(expected_keys, entry->section, entry->key);
		v.target = &l->policy->expected;
		v.context = &l->lists;
	}
	if (!entry->key && (!v.setting || *entry->argument))
		return err_set(e, 0,
			       "unknown section; a policy has [egress], [inbound], [gateway] and "
			       "[expected]");
	if (!entry->key && text_equal(entry->section, "gateway"))
		l->gateway_line = entry->line;
	if (!entry->key)
		return 0;
	/* The names of list files become keys in JSON. */
	if (!text_is_utf8(entry->key) || !text_is_utf8(entry->value))
		return err_set(e, 0, "this line is not UTF-8; save the file as UTF-8");
	if (!v.setting) {
		v.setting = settings_find(gateway_keys, entry->section, entry->key);
		v.target = gateway;
		v.context = &l->lists;
		gateway->line = gateway->line ? gateway->line : entry->line;
	}
	if (settings_admit(&l->seen, v.setting, entry, "tapwitness-policy(5)", e) < 0)
		return -1;
	return settings_read(&v, e);
}

static int resolve_parent(struct policy *policy, const struct policy_source *source, struct err *e)
{
	struct parent_proxy *parent = &policy->gateway_settings.parent;

	if (!*parent->name || policy->mode != MODE_CONTROLLED)
		return 0;
	const json_t *addresses = policy_source_resolve(source, parent->name, e);

	if (!addresses)
		return -1;
	return ip_parse(json_as_text(json_array_get(addresses, 0)), &parent->address, e);
}

int policy_load(struct policy *policy, const struct policy_source *source,
		const struct prefixes *host, struct err *e)
{
	/* A replay reads no other file, and may not ask for the working folder. */
	scoped_free char *path = source->replayed ? NULL : io_absolute(NULL, source->path);
	scoped_free char *folder = path ? io_parent(path) : text_copy("/");
	struct policy_loader loader = { policy, source, folder,
					list_source_open(source->lists, source->replayed) };

	*policy = (struct policy){ .gateway = gateway_default_address };
	gateway_settings_init(&policy->gateway_settings);
	const int result = ini_visit(source->path, source->text, source->len, on_entry, &loader, e);

	map_free(&loader.seen);
	list_source_close(&loader.lists);
	if (result < 0)
		return -1;
	if (gateway_roles_add(policy, e) < 0)
		return err_locate(e, source->path, loader.gateway_line);
	if (resolve_parent(policy, source, e) < 0)
		return err_locate(e, source->path, policy->gateway_settings.parent.line);
	prefixes_sort(&policy->routers);
	prefixes_sort(&policy->resolvers);
	prefixes_sort(&policy->dhcp_servers);
	builtin_add(policy, host);
	rules_index(&policy->egress);
	rules_index(&policy->inbound);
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
