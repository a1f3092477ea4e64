/* A guest with no resolver reaches nothing by name, and its questions are no attack. */
#include "core/clock.h"
#include "core/json.h"
#include "core/ports.h"
#include "core/text.h"
#include "report/collect/link_watch.h"
#include "report/explain/explain.h"

/* The answers to a bundle's last questions may be in the next. */
#define ANSWER_TIME (2 * SECOND)

/* What was asked of one address. The key is the address. */
struct server {
	const struct destination *first;
	uint64_t questions;
	uint64_t excused;   /* of those */
	uint64_t datagrams; /* that the guest sent there */
	int64_t last;
};

static bool is_dns(const struct destination *d)
{
	const struct endpoint *p = d ? d->place : NULL;

	return p && p->port == PORT_DNS && p->protocol != PROTOCOL_NUMBER_LINK && !p->inbound &&
	       !p->decision->forged && !p->decision->network_cut && d->excuse != EXCUSE_ADDRESS &&
	       d->excuse != EXCUSE_SELF_CHECK;
}

static struct server *server_of(const struct map *servers, const struct destination *d)
{
	return is_dns(d) ? map_find(servers, &d->place->address, sizeof(struct ip)) : NULL;
}

static void list_servers(const struct tables *tables, struct map *servers)
{
	map_each(&tables->observations[OBSERVATION_QUESTION], const struct observation, o) {
		if (!is_dns(o->destination))
			continue;

		struct server *s =
			map_add(servers, &o->destination->place->address, sizeof(struct ip), NULL);

		s->first = s->first ? s->first : o->destination;
		s->questions += o->seen.count;
		s->excused += o->excuse ? o->seen.count : 0;
		s->last = o->seen.last > s->last ? o->seen.last : s->last;
	}
	tables_each_destination(tables, const struct destination, d) {
		struct server *s = server_of(servers, d);

		if (s && d->place->protocol == IPPROTO_UDP)
			s->datagrams += d->amounts.frames[SIDE_GUEST];
	}
}

static bool asked_only_the_expected(const struct server *s)
{
	return s->excused == s->questions && s->excused >= s->datagrams;
}

/* A resolver library that gets no answers goes over to TCP, where it never gets to ask. */
static bool is_empty_tcp_try(const struct tables *tables, const struct policy *policy,
			     const struct destination *d)
{
	const struct endpoint *p = d->place;

	return is_dns(d) && p->protocol == IPPROTO_TCP && !d->amounts.payload[SIDE_GUEST] &&
	       (link_has_router(&tables->link, policy, &p->address) ||
		prefixes_contain(&tables->link.resolvers, &p->address));
}

static void excuse(struct tables *tables, const struct policy *policy, const struct map *servers,
		   const struct server *own)
{
	tables_each_destination(tables, struct destination, d) {
		const struct server *s = server_of(servers, d);

		if (d->excuse || !decision_blocks(d->place->decision))
			continue;
		if (!s) {
			if (!policy->resolvers.count && is_empty_tcp_try(tables, policy, d))
				d->excuse = EXCUSE_ROUTINE;
			continue;
		}
		if (asked_only_the_expected(s))
			d->excuse = EXCUSE_EXPECTED;
		else if (own && (s == own ||
				 prefixes_contain(&tables->link.resolvers, &d->place->address)))
			d->excuse = EXCUSE_RESOLVER;
	}
}

/* The one that DHCP gave, or else the first that was asked. */
static const struct server *own_server(const struct tables *tables, const struct map *servers)
{
	map_each(servers, const struct server, s) {
		if (prefixes_contain(&tables->link.resolvers, &s->first->place->address))
			return s;
	}
	return map_first(servers);
}

static bool was_answered(const struct tables *tables, bool by_proxy)
{
	tables_each_destination(tables, const struct destination, d) {
		if (d->amounts.payload[SIDE_NETWORK] &&
		    (by_proxy ? endpoint_is_gateway(d->place) : is_dns(d)))
			return true;
	}
	return false;
}

/* Such a policy has no resolver on purpose. */
static bool needs_none(const struct tables *tables, const struct policy *policy)
{
	if (policy_has_gateway(policy))
		return was_answered(tables, true);
	return policy->mode == MODE_ISOLATED && !policy->resolvers.count;
}

static void say_blocked(struct link_facts *link, const struct policy *policy, const struct ip *ip)
{
	if (policy_has_gateway(policy))
		TEXT_PUT(link->faults[FAULT_RESOLVER],
			 "the guest could look up no name, since it asks %s and not the gateway; "
			 "give it 'nameserver %s'",
			 ip_format(ip).text, ip_format(&policy->gateway).text);
	else
		TEXT_PUT(link->faults[FAULT_RESOLVER],
			 "the guest could look up no name, since the policy blocks its resolver; "
			 "add 'resolver = %s' to [egress]",
			 ip_format(ip).text);
}

static bool waited_in_vain(const struct tables *tables, const struct server *s,
			   const json_t *manifest)
{
	/* Some captures have only one direction. */
	if (s->questions < explain_failures_needed(manifest) ||
	    !tables->totals.frames[SIDE_NETWORK])
		return false;
	return !text_equal(json_get_text(manifest, "end_reason"), "rollover") ||
	       s->last - s->first->seen.first.time >= ANSWER_TIME;
}

/* Returns the server whose blocked frames the fault explains, or NULL. */
static const struct server *check(struct tables *tables, const struct server *own,
				  const struct policy *policy, const json_t *manifest)
{
	const struct endpoint *p = own->first->place;

	if (!decision_blocks(p->decision)) {
		if (waited_in_vain(tables, own, manifest))
			TEXT_PUT(tables->link.faults[FAULT_RESOLVER],
				 "the guest could look up no name, since its resolver never "
				 "answered; "
				 "check that server, and 'resolver = %s'",
				 ip_format(&p->address).text);
		return NULL;
	}
	if (!asked_only_the_expected(own) || !needs_none(tables, policy))
		say_blocked(&tables->link, policy, &p->address);
	/* To pass over the policy's resolver for a public one stays an attempt. */
	if ((policy->resolvers.count || policy_has_gateway(policy)) &&
	    !prefixes_contain(&tables->link.resolvers, &p->address) && !ip_is_private(&p->address))
		return NULL;
	return own;
}

void explain_resolver(struct tables *tables, const struct policy *policy, const json_t *manifest)
{
	struct map servers = { sizeof(struct server) };

	list_servers(tables, &servers);

	const struct server *own = own_server(tables, &servers);
	const bool lacked =
		own && !was_answered(tables, false) && !*json_get_text(manifest, "filter");

	excuse(tables, policy, &servers, lacked ? check(tables, own, policy, manifest) : NULL);
	map_free(&servers);
}
