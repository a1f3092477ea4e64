#include "firewall/policy/builtin.h"

#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

#define HOST_REVISIONS 100

/* The documentation ranges are left out on purpose: they stand in for the internet in tests. */
static const struct {
	const char *label;
	const char *rule;
} denials[] = {
	{ "private", "any 10.0.0.0/8" },
	{ "private", "any 172.16.0.0/12" },
	{ "private", "any 192.168.0.0/16" },
	{ "private", "any 100.64.0.0/10" },
	{ "private", "any [fc00::]/7" },
	{ "private", "any [fec0::]/10" },
	{ "loopback", "any 127.0.0.0/8" },
	{ "loopback", "any [::1]" },
	{ "link_local", "any 169.254.0.0/16" },
	{ "link_local", "any [fe80::]/10" },
	{ "multicast", "any 224.0.0.0/4" },
	{ "multicast", "any [ff00::]/8" },
	{ "reserved", "any 0.0.0.0/8" },
	{ "reserved", "any 192.0.0.0/24" },
	{ "reserved", "any 198.18.0.0/15" },
	{ "reserved", "any 240.0.0.0/4" },
	{ "reserved", "any 168.63.129.16" }, /* Azure's host agent, which only looks public */
	{ "reserved", "any [100::]/64" },
	{ "reserved", "any [2001::]/23" },
	/* IPv4 in IPv6: compatible, mapped, translated, NAT64, 6to4. Teredo is in 2001::/23. */
	{ "embedded_ipv4", "any [::]/96" },
	{ "embedded_ipv4", "any [::ffff:0:0]/96" },
	{ "embedded_ipv4", "any [::ffff:0:0:0]/96" },
	{ "embedded_ipv4", "any [64:ff9b::]/96" },
	{ "embedded_ipv4", "any [64:ff9b:1::]/48" },
	{ "embedded_ipv4", "any [2002::]/16" },
	{ "mail", "tcp any:25" },
	{ "mail", "tcp any:465" },
	{ "mail", "tcp any:587" },
	{ "dns", "any any:53" },
	{ "dns", "any any:853" },
};

static void add(struct policy *policy, const char *label, bool allow, const char *text)
{
	struct rule_text parsed;
	struct err e;

	if (rule_parse(text, &parsed, &e) < 0) {
		log_error(&e);
		abort();
	}
	scoped_free char *shown =
		text_format("%s = %s", allow ? "allow" : "deny", parsed.canonical);
	scoped_free char *counter = text_format(BUILTIN_COUNTER_PREFIX "%s", label);

	parsed.rule.allow = allow;
	parsed.rule.label = label;
	parsed.rule.text = policy_keep(policy, shown);
	parsed.rule.counter = policy_keep(policy, counter);
	rules_add(&policy->egress, &parsed.rule);
	if (parsed.place == PLACE_ANY) {
		parsed.rule.prefix.base.family = IP_V6;
		rules_add(&policy->egress, &parsed.rule);
	}
}

/* Returns the rule, which stays where it is until the next is added. */
static struct rule *add_for(struct policy *policy, const char *label, bool allow,
			    const char *protocol, const struct prefix *prefix, const char *ports)
{
	scoped_free char *text =
		text_format("%s %s%s", protocol, prefix_format(prefix).text, ports);

	add(policy, label, allow, text);
	return &policy->egress.items[policy->egress.count - 1];
}

/* So that an operator who opens the NAT64 prefix does not open the LAN through it. */
static void add_nat64_forms(struct policy *policy)
{
	for (size_t i = policy->first_builtin, end = policy->egress.count; i < end; i++) {
		const struct rule rule = policy->egress.items[i];
		struct prefix embedded = { { IP_V6, { 0, 0x64, 0xff, 0x9b } },
					   (uint8_t)(96 + rule.prefix.len) };
		char port[8] = "";

		if (rule.prefix.base.family != IP_V4)
			continue;
		if (rule.has_ports)
			TEXT_PUT(port, ":%u", rule.first_port);
		memcpy(embedded.base.bytes + 12, rule.prefix.base.bytes, 4);
		struct rule *form = add_for(policy, "embedded_ipv4", false,
					    protocol_name(rule.protocol), &embedded, port);

		form->of_host = rule.of_host;
	}
}

void builtin_add(struct policy *policy, const struct prefixes *host)
{
	const struct prefix gateway = prefix_single(&policy->gateway);

	policy->first_builtin = policy->egress.count;
	policy->first_builtin_string = policy->strings.count;
	for (size_t i = 0; i < ARRAY_LEN(denials); i++)
		add(policy, denials[i].label, false, denials[i].rule);
	for (size_t i = 0; i < host->count; i++) {
		const struct prefix *prefix = &host->items[i];
		const bool single = prefix->len == prefix_max_len(prefix->base.family);
		struct rule *rule =
			add_for(policy, single ? "host" : "on_link", false, "any", prefix, "");

		rule->of_host = true;
	}
	add_nat64_forms(policy);
	if (policy_has_gateway(policy)) {
		add_for(policy, "gateway", true, "any", &gateway, ":53");
		add_for(policy, "gateway", true, "tcp", &gateway, ":3128");
	}
}

void builtin_follow_host(struct policy *policy, const struct prefixes *host)
{
	rules_truncate(&policy->egress, policy->first_builtin);
	while (policy->strings.count > policy->first_builtin_string)
		free(policy->strings.items[--policy->strings.count]);
	builtin_add(policy, host);
	rules_index(&policy->egress);
	policy->host_revision = (policy->host_revision + 1) % HOST_REVISIONS;
}
