/* A port or an address that the operator's own rule names is not odd. */
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "report/findings/detect.h"

static const uint16_t mail_ports[] = { 25, 465, 587 };
/* The web, its usual stand-ins and proxies; SSH, git, DNS, key servers, and Chromium's messages. */
static const uint16_t usual_tcp_ports[] = { 22,   53,   80,   81,   443,  853,  3128,
					    3142, 5228, 8000, 8080, 8443, 9418, 11371 };
/* DNS, DHCP, NTP, QUIC and STUN. */
static const uint16_t usual_udp_ports[] = { 53, 67, 68, 123, 443, 853, 3478, 19302 };

static bool is_among(int32_t port, const uint16_t *ports, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (ports[i] == port)
			return true;
	}
	return false;
}

#define IS_AMONG(port, ports) is_among(port, ports, ARRAY_LEN(ports))

static bool is_mail(uint16_t protocol, int32_t port)
{
	return protocol == IPPROTO_TCP && IS_AMONG(port, mail_ports);
}

static bool is_usual(uint16_t protocol, int32_t port)
{
	return protocol == IPPROTO_TCP ? IS_AMONG(port, usual_tcp_ports)
				       : IS_AMONG(port, usual_udp_ports);
}

/* A stray SYN or RST tells too little. Nor does a flow whose ends are only guessed. */
static bool is_a_contact(const struct findings *f, const struct destination *d)
{
	const struct amounts *a = &d->amounts;

	if (d->place->protocol == IPPROTO_TCP && !d->opened && findings_begin_midway(f))
		return false;
	return a->payload[SIDE_GUEST] || a->frames[SIDE_GUEST] + a->frames[SIDE_NETWORK] > 1 ||
	       decision_blocks(d->place->decision);
}

/* Rows that differ only in their rule or their claimed name make one finding. */
static void say(struct findings *f, enum finding_kind kind, const struct destination *d, char *text)
{
	const int32_t port = kind == FINDING_BARE_ADDRESS ? -1 : d->place->port;
	scoped_free char *subject =
		text_format("%s %u %d %d", host_subject_of(d).text,
			    port < 0 && kind != FINDING_TUNNEL ? 0 : d->place->protocol, port,
			    destination_is_stopped(d));
	struct frames_cited cited = { 0 };

	cite_destination(&cited, d);
	findings_add(f, &(struct finding){ kind, &cited, d, .subject = subject }, "%s", text);
	free(text);
}

static char *sentence_for(const struct destination *d, const char *remark)
{
	const struct endpoint *p = d->place;
	const uint64_t *payload = d->amounts.payload;
	scoped_free char *port =
		p->port < 0 ? text_copy("")
			    : text_format(" on %sport %d", p->protocol == IPPROTO_UDP ? "UDP " : "",
					  p->port);

	if (destination_is_stopped(d) || !(payload[SIDE_GUEST] + payload[SIDE_NETWORK]))
		return text_format("tried to reach %s%s, %s", host_text_of(d).text, port, remark);
	return text_format("talked to %s%s, %s; sent %s and received %s", host_text_of(d).text,
			   port, remark, units_format_size(payload[SIDE_GUEST]).text,
			   units_format_size(payload[SIDE_NETWORK]).text);
}

static bool is_bare(const struct findings *f, const struct destination *d)
{
	const struct endpoint *p = d->place;

	if (p->resolved || ip_is_private(&p->address) || p->port == 53 || p->port == 853 ||
	    map_find(&f->tables->link.neighbours, &p->address, sizeof(p->address)) ||
	    map_find(&f->tables->addresses, &p->address, sizeof(p->address)) ||
	    prefixes_contain(&f->policy->resolvers, &p->address))
		return false;
	/* A clock looks its server up once, and then asks it for days. */
	if (destination_is_ntp(d))
		return false;
	/* The name may have been looked up before a rollover, or in a direction that is missing. */
	return !p->claimed || !findings_begin_midway(f) ||
	       (!f->manifest && f->tables->totals.frames[SIDE_NETWORK]);
}

static void check_port(struct findings *f, const struct destination *d)
{
	const struct endpoint *p = d->place;

	if (is_mail(p->protocol, p->port))
		say(f, FINDING_MAIL, d,
		    text_format("%s mail server %s on port %d",
				d->amounts.payload[SIDE_NETWORK] ? "talked to the"
								 : "tried to reach the",
				host_text_of(d).text, p->port));
	else if (p->port >= 0 && !is_usual(p->protocol, p->port) && is_a_contact(f, d))
		say(f, FINDING_UNUSUAL_PORT, d, sentence_for(d, "which is unusual"));
}

static void check(struct findings *f, const struct destination *d)
{
	struct rule_text pinhole;
	const bool has_pinhole = pinhole_of(d, &pinhole);

	if (d->tunnel) {
		say(f, FINDING_TUNNEL, d,
		    text_format("%s a tunnel (%s) to %s; what is inside is not shown",
				destination_is_stopped(d) ? "tried to use" : "used", d->tunnel,
				host_text_of(d).text));
		return;
	}
	if (!has_pinhole || !pinhole.rule.has_ports)
		check_port(f, d);
	if ((!has_pinhole || pinhole.place == PLACE_ANY) && is_a_contact(f, d) && is_bare(f, d))
		say(f, FINDING_BARE_ADDRESS, d, sentence_for(d, "an address that no name led to"));
}

/* What the proxy was asked for, and refused for its port or for being an address. */
static void check_gateway(struct findings *f, const struct gateway_row *row)
{
	const char *name = row->texts[GATEWAY_ROW_NAME];
	scoped_free char *subject = text_format("%s %d gateway", name, row->port);
	struct frames_cited cited = { 0 };
	struct finding finding = { FINDING_UNUSUAL_PORT, &cited, NULL, name, subject };
	struct ip ip;

	cite(&cited, &row->seen, false);
	if (is_mail(IPPROTO_TCP, row->port)) {
		finding.kind = FINDING_MAIL;
		findings_add(f, &finding, "asked the gateway for the mail server %s on port %d",
			     name, row->port);
	} else if (row->port >= 0 && !is_usual(IPPROTO_TCP, row->port) &&
		   !gateway_settings_has_port(&f->policy->gateway_settings, (uint16_t)row->port)) {
		findings_add(f, &finding, "asked the gateway for %s on port %d, which is unusual",
			     name, row->port);
	}
	finding.kind = FINDING_BARE_ADDRESS;
	if (ip_try(name, &ip) && !ip_is_private(&ip))
		findings_add(f, &finding, "asked the gateway for %s, an address and not a name",
			     name);
}

void detect_odd_destinations(struct findings *f)
{
	tables_each_destination(f->tables, const struct destination, d) {
		const struct endpoint *p = d->place;
		/* A tunnel hides what is in it, whoever opened it. */
		const bool citable =
			d->tunnel ? !d->excuse && !p->noise && d->amounts.frames[SIDE_GUEST]
				  : findings_may_cite(f, d);

		if (citable && !d->seen.ignored && p->protocol < PROTOCOL_NUMBER_ARP &&
		    (!d->scan || d->tunnel) && !endpoint_is_gateway(p))
			check(f, d);
	}
	map_each(&f->tables->gateway_rows[GATEWAY_ROWS_REFUSED], const struct gateway_row, row) {
		if (!row->seen.ignored && !row->excuse &&
		    !gateway_row_is(row, GATEWAY_ROW_KIND, "dns"))
			check_gateway(f, row);
	}
}
