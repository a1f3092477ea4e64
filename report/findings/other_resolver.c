/* Questions that go round the guest's own resolver are hidden from whoever watches or filters it.
 */
#include "core/mem.h"
#include "core/ports.h"
#include "core/text.h"
#include "report/findings/detect.h"

#define PORT_DNS_OVER_TLS 853

/* Well-known servers of DNS over HTTPS, each with all below it. */
static const char *const https_resolvers[] = {
	"dns.google",      "dns.google.com",        "cloudflare-dns.com", "one.one.one.one",
	"dns.quad9.net",   "doh.opendns.com",       "dns.nextdns.io",     "dns.adguard.com",
	"adguard-dns.com", "doh.cleanbrowsing.org", "dns.alidns.com",     "doh.pub",
};

static bool is_to_resolver(const struct destination *d)
{
	const struct endpoint *p = d->place;

	return p->protocol < PROTOCOL_NUMBER_ARP && !p->inbound && !p->noise &&
	       (p->port == PORT_DNS || p->port == PORT_DNS_OVER_TLS);
}

/* With neither a policy nor a lease to say, the guest's own is the first that it asked. */
static void find_own(const struct findings *f, const struct destination *own[IP_FAMILIES])
{
	tables_each_destination(f->tables, const struct destination, d) {
		const struct destination **first = &own[d->place->address.family];

		if (is_to_resolver(d) && d->place->port == PORT_DNS &&
		    d->place->decision->action == ACTION_OBSERVED &&
		    (!*first || d->seen.first.frame < (*first)->seen.first.frame))
			*first = d;
	}
	if (f->tables->link.resolvers.count)
		own[IP_V4] = NULL;
}

static bool is_own(const struct findings *f, const struct destination *d,
		   const struct destination *const own[IP_FAMILIES])
{
	const struct endpoint *p = d->place;
	const struct destination *first = own[p->address.family];
	struct rule_text pinhole;

	if (policy_has_gateway(f->policy) && ip_equal(&f->policy->gateway, &p->address))
		return true;
	if (pinhole_of(d, &pinhole))
		return pinhole.place != PLACE_ANY;
	if (p->decision->rule && text_starts(p->decision->rule, "resolver = "))
		return true;
	return prefixes_contain(&f->policy->resolvers, &p->address) ||
	       prefixes_contain(&f->tables->link.resolvers, &p->address) ||
	       (first && ip_equal(&first->place->address, &p->address));
}

static void say(struct findings *f, const struct destination *d, const struct frames_cited *cited,
		const char *host, const char *how)
{
	scoped_free char *subject = text_format("%s %d", host, cited->passed);

	findings_add(f, &(struct finding){ FINDING_OTHER_RESOLVER, cited, d, .subject = subject },
		     "%s another resolver, %s%s", cited->passed ? "asked" : "tried to ask", host,
		     how);
}

static bool is_dns_over_https(const struct observation *o)
{
	const size_t len = strlen(o->texts[0]);

	if (o->kind == OBSERVATION_HTTP && text_starts(o->texts[2], "/dns-query"))
		return true;
	for (size_t i = 0; i < ARRAY_LEN(https_resolvers); i++) {
		const size_t end = strlen(https_resolvers[i]);

		if (text_ends(o->texts[0], https_resolvers[i]) &&
		    (len == end || o->texts[0][len - end - 1] == '.'))
			return true;
	}
	return false;
}

void detect_other_resolvers(struct findings *f)
{
	const struct destination *own[IP_FAMILIES] = { 0 };

	find_own(f, own);
	tables_each_destination(f->tables, const struct destination, d) {
		struct frames_cited cited = { 0 };

		if (!is_to_resolver(d) || d->scan || d->seen.ignored || !findings_may_cite(f, d) ||
		    is_own(f, d, own))
			continue;
		cite_destination(&cited, d);
		say(f, d, &cited, host_subject_of(d).text,
		    d->place->port == PORT_DNS ? "" : ", over TLS");
	}
	for (size_t kind = OBSERVATION_TLS; kind <= OBSERVATION_HTTP; kind++) {
		map_each(&f->tables->observations[kind], const struct observation, o) {
			struct frames_cited cited = { 0 };

			if (o->seen.ignored || !is_dns_over_https(o) ||
			    !findings_may_cite(f, o->destination) || is_to_resolver(o->destination))
				continue;
			cite_observation(&cited, o);
			say(f, o->destination, &cited, o->texts[0], ", over HTTPS");
		}
	}
}
