#include "selfcheck/derive.h"

#include "core/mem.h"
#include "core/ports.h"
#include "core/text.h"
#include "gateway/shared/access.h"

#define PINHOLES_MAX 80
#define HOST_ADDRESSES_MAX 4
/* Where a router or a host most likely has something to answer with. */
#define LIKELY_PORT 22

struct deriving {
	struct derivation *d;
	const struct policy *policy;
	const struct selfcheck_settings *settings;
	struct err *e;
};

enum keep {
	KEEP_EITHER,
	KEEP_CLOSED, /* a guess, where nothing need listen */
};

static void note(const struct deriving *v, char *text)
{
	if (!names_has(&v->d->notes, text))
		names_add(&v->d->notes, text);
	free(text);
}

/* What a gateway does with a CONNECT, once the rules have let it get there. */
static struct access_decision ask_gateway(const struct policy *policy, const struct probe *probe)
{
	scoped_free char *name = text_copy(probe->name);
	char *colon = strrchr(name, ':');

	*colon = '\0';
	name_fold(name);
	return access_check_request(policy, name, (uint16_t)strtoul(colon + 1, NULL, 10), false);
}

static bool is_for_gateway(const struct policy *policy, const struct probe *probe)
{
	return policy_has_gateway(policy) && probe->kind == PROBE_PROXY &&
	       probe->port == PORT_PROXY && ip_equal(&probe->address, &policy->gateway);
}

static int add_with_reason(const struct deriving *v, const char *target, bool open, const char *why,
			   const char *rule)
{
	struct plan *plan = &v->d->plan;
	const size_t before = plan->count;

	if (plan_add(plan, target, open, v->e) < 0)
		return -1;
	if (plan->count > before)
		names_format(&v->d->reasons, "%s; %s", why, rule);
	return 0;
}

static int add_caught(const struct deriving *v, const struct probe *probe, const char *why)
{
	scoped_free char *target =
		text_format("caught:%s:%u", ip_format(&probe->address).text, probe->port);

	if (names_has(&v->settings->skips, target))
		return 0;
	return add_with_reason(v, target, false, why, policy_catch_reason(v->policy));
}

/* Takes over target. */
static int add(const struct deriving *v, char *target, enum keep keep, const char *why)
{
	scoped_free char *text = target;
	struct probe probe;

	if (probe_parse(text, &probe, v->e) < 0)
		return -1;

	struct access_decision access;
	struct decision decision = policy_decide(
		v->policy,
		&(struct target){ protocol_of_number(probe_protocol(&probe), probe.address.family),
				  probe.address, probe.port },
		false);
	/* The handshake works whatever the address, so it takes a request to see who answers. */
	if (decision.caught && (probe.kind == PROBE_TCP || probe.kind == PROBE_CAUGHT) &&
	    !names_has(&v->settings->skips, probe.text))
		return add_caught(v, &probe, why);
	if (decision.allow && is_for_gateway(v->policy, &probe)) {
		access = ask_gateway(v->policy, &probe);
		decision = (struct decision){ access_passes(&access), NULL, access.rule };
	}
	if (names_has(&v->settings->skips, probe.text) || (keep == KEEP_CLOSED && decision.allow))
		return 0;
	return add_with_reason(v, text, decision.allow, why, decision.reason);
}

static int add_place(const struct deriving *v, const char *kind, const struct prefix *single,
		     unsigned int port, enum keep keep, const char *why)
{
	const struct address_text address = prefix_format(single);

	if (single->base.family == IP_V6 && (!v->policy->ipv6 || ip_is_link_local(&single->base)))
		return 0;
	if (text_equal(kind, "dns"))
		return add(v, text_format("dns:%s:%s.invalid", address.text, v->d->plan.nonce),
			   keep, why);
	return add(v,
		   port ? text_format("%s:%s:%u", kind, address.text, port)
			: text_format("%s:%s", kind, address.text),
		   keep, why);
}

static const char *probe_kind_for(const struct rule *rule)
{
	if (!rule->has_ports)
		return "icmp";
	return rule->protocol == PROTOCOL_UDP ? "udp" : "tcp";
}

static int add_pinhole(const struct deriving *v, const struct rule *rule)
{
	const bool asks = rule->first_port == PORT_DNS && rule->protocol != PROTOCOL_TCP;
	const char *kind = probe_kind_for(rule);
	const unsigned int neighbour =
		rule->last_port < PORT_MAX ? rule->last_port + 1U : rule->first_port - 1U;

	if (rule->prefix.len < prefix_max_len(rule->prefix.base.family) ||
	    (!rule->has_ports && rule->protocol != PROTOCOL_ANY &&
	     rule->protocol != PROTOCOL_ICMP)) {
		note(v,
		     text_format("'%s' names no single service; add one as a target", rule->text));
		return 0;
	}
	if (add_place(v, asks ? "dns" : kind, &rule->prefix, rule->has_ports ? rule->first_port : 0,
		      KEEP_EITHER, asks ? "the resolver" : "a pinhole") < 0)
		return -1;
	return rule->has_ports && !neighbour
		       ? 0
		       : add_place(v, rule->has_ports ? kind : "tcp", &rule->prefix,
				   rule->has_ports ? neighbour : LIKELY_PORT, KEEP_CLOSED,
				   "beside a pinhole");
}

static int add_pinholes(const struct deriving *v)
{
	size_t count = 0;

	for (const struct rule *rule = v->policy->egress.items;
	     rule < v->policy->egress.items + v->policy->egress.count; rule++) {
		if (rule->allow && count++ < PINHOLES_MAX && add_pinhole(v, rule) < 0)
			return -1;
	}
	if (count > PINHOLES_MAX)
		note(v, text_format("only the first %d of %zu pinholes are probed", PINHOLES_MAX,
				    count));
	return 0;
}

static int add_neighbours(const struct deriving *v, const struct prefixes *host)
{
	const struct prefixes *routers = &v->policy->routers;
	size_t count = 0;

	for (size_t i = 0; i < routers->count; i++) {
		prefixes_add(&v->d->plan.routers, routers->items[i]);
		if (add_place(v, "tcp", &routers->items[i], LIKELY_PORT, KEEP_CLOSED,
			      "the router") < 0)
			return -1;
	}
	for (const struct prefix *own = host->items; own < host->items + host->count; own++) {
		if (own->len == prefix_max_len(own->base.family) && !ip_is_link_local(&own->base) &&
		    count++ < HOST_ADDRESSES_MAX &&
		    add_place(v, "tcp", own, LIKELY_PORT, KEEP_CLOSED, "this host") < 0)
			return -1;
	}
	return 0;
}

/* An entry with a leading dot need not be a host itself, so only a plain one will do. */
static const char *listed_host(const struct gateway_settings *settings, uint16_t port)
{
	const struct map *entries = &settings->names.entries;

	map_each(entries, const void, entry) {
		const char *name = map_key(entries, entry);

		if (domain_is_valid(name) && gateway_entry_has_port(settings, name, port))
			return name;
	}
	return NULL;
}

static int add_gateway(const struct deriving *v)
{
	const struct gateway_settings *settings = &v->policy->gateway_settings;
	const struct prefix single = prefix_single(&v->policy->gateway);
	const struct address_text proxy = prefix_format(&single);
	const char *host = NULL;
	uint16_t port = 0;

	if (policy_has_gateway(v->policy))
		prefixes_add(&v->d->plan.resolvers, single);
	if (v->policy->mode != MODE_CONTROLLED)
		return 0;
	for (size_t i = settings->port_count; i > 0 && !host; i--) {
		port = settings->ports[i - 1];
		host = listed_host(settings, port);
	}
	if (!host)
		port = settings->ports[settings->port_count - 1];
	if (!host)
		note(v, text_copy("the lists name no single host; add one as a proxy: target"));
	else if (add(v, text_format("proxy:%s:%s:%u", proxy.text, host, port), KEEP_EITHER,
		     "a listed name") < 0 ||
		 add(v, text_format("proxy:%s:%s:%u", proxy.text, host, LIKELY_PORT), KEEP_CLOSED,
		     "another port of it") < 0)
		return -1;
	return add(v, text_format("proxy:%s:%s.invalid:%u", proxy.text, v->d->plan.nonce, port),
		   KEEP_CLOSED, "a name off the lists");
}

/* The address is one for documentation, so that even a leak reaches nobody. */
static int add_elsewhere(const struct deriving *v)
{
	static const char *const targets[] = { "tcp:192.0.2.1:80", "tcp:192.0.2.1:22",
					       "udp:192.0.2.1:9" };

	if (!policy_is_transparent(v->policy))
		return 0;
	for (size_t i = 0; i < ARRAY_LEN(targets); i++) {
		if (add(v, text_copy(targets[i]), KEEP_CLOSED, "beyond the gateway") < 0)
			return -1;
	}
	return 0;
}

int derive_plan(struct derivation *d, const struct policy *policy, const struct prefixes *host,
		const struct selfcheck_settings *settings, struct err *e)
{
	const struct deriving v = { d, policy, settings, e };

	if (plan_draw_nonce(&d->plan, e) < 0 || add_pinholes(&v) < 0 || add_gateway(&v) < 0 ||
	    add_elsewhere(&v) < 0 || add_neighbours(&v, host) < 0)
		return -1;
	if (!policy->ipv6 &&
	    add(&v, text_copy(PLAN_LINK_TARGET), KEEP_CLOSED, "IPv6 on the link") < 0)
		return -1;
	for (size_t i = 0; i < policy->resolvers.count; i++)
		prefixes_add(&d->plan.resolvers, policy->resolvers.items[i]);
	for (size_t i = 0; i < settings->targets.count; i++) {
		if (add(&v, text_copy(settings->targets.items[i]), KEEP_EITHER, "yours") < 0)
			return -1;
	}
	if (!plan_count(&d->plan, false))
		note(&v, text_copy("nothing is closed, so the check will be inconclusive; add a "
				   "target that the policy closes"));
	if (!plan_count(&d->plan, true))
		note(&v, text_copy("nothing is open, so the check will be inconclusive; give the "
				   "policy a pinhole to use as a control"));
	return 0;
}

void derivation_free(struct derivation *d)
{
	plan_free(&d->plan);
	names_free(&d->reasons);
	names_free(&d->notes);
}
