/* A port or an address that the operator's own rule names is not odd. */
#include <strings.h>

#include "core/mem.h"
#include "core/ports.h"
#include "core/text.h"
#include "core/units.h"
#include "report/collect/link_watch.h"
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

/*
 * For one that is older than the bundle. Where the rules would allow it both ways, a high port may
 * be a caller's. A keep-alive has up to one byte.
 */
static bool speaks_on_own_connection(const struct destination *d)
{
	return d->place->decision->action == ACTION_ALLOWED &&
	       d->place->port < PORT_FIRST_EPHEMERAL && d->amounts.payload[SIDE_GUEST] > 1;
}

/* A stray SYN or RST tells too little. Nor does a flow whose ends are only guessed. */
static bool is_a_contact(const struct findings *f, const struct destination *d)
{
	const struct amounts *a = &d->amounts;

	if (d->place->protocol == IPPROTO_TCP && !d->opened && findings_begin_midway(f))
		return speaks_on_own_connection(d);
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

/* The remarks are about the address and about the port. Each is "" or starts with a comma. */
static char *sentence_for(const struct destination *d, const char *of_address, const char *of_port)
{
	const struct endpoint *p = d->place;
	const uint64_t *payload = d->amounts.payload;
	scoped_free char *port =
		p->port < 0
			? text_copy("")
			: text_format("%s on %sport %d%s", *of_address ? "," : "",
				      p->protocol == IPPROTO_UDP ? "UDP " : "", p->port, of_port);

	if (destination_is_stopped(d) || !(payload[SIDE_GUEST] + payload[SIDE_NETWORK]))
		return text_format("tried to reach %s%s%s", host_text_of(d).text, of_address, port);
	return text_format("talked to %s%s%s; sent %s and received %s", host_text_of(d).text,
			   of_address, port, units_format_size(payload[SIDE_GUEST]).text,
			   units_format_size(payload[SIDE_NETWORK]).text);
}

static bool is_bare(const struct findings *f, const struct destination *d)
{
	const struct endpoint *p = d->place;
	/* Outside a simulation these are blocked, which says more. */
	const bool is_local =
		!p->decision->simulated && (ip_is_private(&p->address) ||
					    link_holds(&f->tables->link, f->policy, &p->address));

	if (endpoint_true_name(p) || is_local || p->port == PORT_DNS || p->port == 853 ||
	    map_find(&f->tables->addresses, &p->address, sizeof(p->address)) ||
	    prefixes_contain(&f->policy->resolvers, &p->address))
		return false;
	/* A connection from before the run had its look-up then. */
	if (p->protocol == IPPROTO_TCP && !d->opened && d->amounts.payload[SIDE_NETWORK])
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
				d->amounts.payload[SIDE_NETWORK] && !destination_is_stopped(d)
					? "talked to the"
					: "tried to reach the",
				host_text_of(d).text, p->port));
	else if (p->port >= 0 && !is_usual(p->protocol, p->port) && is_a_contact(f, d))
		say(f, FINDING_UNUSUAL_PORT, d, sentence_for(d, "", ", which is unusual"));
}

static void check(struct findings *f, const struct destination *d)
{
	struct rule_text pinhole;
	const bool has_pinhole = pinhole_of(d, &pinhole);
	const bool is_listed =
		d->gateway && *d->gateway->texts[GATEWAY_ROW_CLASS] && !destination_is_stopped(d);

	if (!is_listed && (!has_pinhole || !pinhole.rule.has_ports))
		check_port(f, d);
	if ((!has_pinhole || pinhole.place == PLACE_ANY) && is_a_contact(f, d) && is_bare(f, d))
		say(f, FINDING_BARE_ADDRESS, d,
		    sentence_for(d, ", an address that no name led to", ""));
}

/* With no policy, nothing says which of the guest's ports are meant to be served. */
static void check_call(struct findings *f, const struct destination *d)
{
	const struct endpoint *p = d->place;
	const uint64_t *payload = d->amounts.payload;

	if (p->port < 0 || is_usual(p->protocol, p->port) || !payload[SIDE_GUEST] ||
	    !is_a_contact(f, d))
		return;
	say(f, FINDING_UNUSUAL_PORT, d,
	    text_format("was called by %s on its own %sport %d, which is unusual; sent %s and "
			"received %s",
			host_text_of(d).text, p->protocol == IPPROTO_UDP ? "UDP " : "", p->port,
			units_format_size(payload[SIDE_GUEST]).text,
			units_format_size(payload[SIDE_NETWORK]).text));
}

/* What a proxy was asked for. Sets the finding's kind and subject. port is -1 for none. */
static void check_request(struct findings *f, struct finding finding, const char *proxy,
			  int32_t port)
{
	const char *name = finding.name;
	scoped_free char *subject = text_format("%s %d %s", name, port, proxy);
	struct ip ip;

	finding.subject = subject;
	if (is_mail(IPPROTO_TCP, port)) {
		finding.kind = FINDING_MAIL;
		findings_add(f, &finding, "asked %s for the mail server %s on port %d", proxy, name,
			     port);
	} else if (port >= 0 && !is_usual(IPPROTO_TCP, port) &&
		   !gateway_settings_has_port(&f->policy->gateway_settings, (uint16_t)port)) {
		finding.kind = FINDING_UNUSUAL_PORT;
		findings_add(f, &finding, "asked %s for %s on port %d, which is unusual", proxy,
			     name, port);
	}
	finding.kind = FINDING_BARE_ADDRESS;
	if (ip_try(name, &ip) && !ip_is_private(&ip))
		findings_add(f, &finding, "asked %s for %s, an address and not a name", proxy,
			     name);
}

/* What it refused or simulated, since the operator's lists and ports allow the rest. */
static void check_gateway(struct findings *f, enum gateway_row_rank rank)
{
	map_each(&f->tables->gateway_rows[rank], const struct gateway_row, row) {
		struct frames_cited cited = { 0 };

		/* One that was caught has a destination of its own. */
		if (row->seen.ignored || row->excuse || *row->texts[GATEWAY_ROW_BOUND] ||
		    gateway_row_is(row, GATEWAY_ROW_KIND, "dns"))
			continue;
		cite(&cited, &row->seen, !gateway_row_is_refused(row));
		check_request(
			f,
			(struct finding){ .cited = &cited, .name = row->texts[GATEWAY_ROW_NAME] },
			"the gateway", row->port);
	}
}

/* -1 unless it is a CONNECT to HOST:PORT. */
static int32_t connect_port(const struct observation *request)
{
	const char *colon = strrchr(request->texts[2], ':');
	uint64_t port;

	if (strcasecmp(request->texts[1], "CONNECT") != 0 || !colon ||
	    units_number(colon + 1, 1, UINT16_MAX, &port, ERR_IGNORED) < 0)
		return -1;
	return (int32_t)port;
}

static void check_other_proxies(struct findings *f)
{
	map_each(&f->tables->observations[OBSERVATION_HTTP], const struct observation, o) {
		const struct destination *d = o->destination;
		struct frames_cited cited = { 0 };

		if (!findings_may_cite(f, d) || !d->place->proxied ||
		    endpoint_is_gateway(d->place) || o->seen.ignored)
			continue;

		scoped_free char *proxy = text_format("the proxy %s", host_subject_of(d).text);

		cite_observation(&cited, o);
		check_request(f, (struct finding){ .cited = &cited, .name = o->texts[0] }, proxy,
			      connect_port(o));
	}
}

/* It hides what is in it, whoever opened it. A UDP scan meets the ports of tunnels by chance. */
static void check_tunnel(struct findings *f, const struct destination *d)
{
	const struct endpoint *p = d->place;
	const char *verb = destination_is_stopped(d) ? "tried to use" : "used";

	if (d->excuse || p->noise || (d->scan && p->port >= 0))
		return;
	if (d->amounts.frames[SIDE_GUEST])
		say(f, FINDING_TUNNEL, d,
		    text_format("%s a tunnel (%s) to %s; what is inside is not shown", verb,
				d->tunnel, host_text_of(d).text));
	else if (p->port < 0)
		say(f, FINDING_TUNNEL, d,
		    text_format("was sent a tunnel (%s) from %s; what is inside is not shown",
				d->tunnel, host_text_of(d).text));
}

void detect_odd_destinations(struct findings *f)
{
	tables_each_destination(f->tables, const struct destination, d) {
		const struct endpoint *p = d->place;

		if (d->seen.ignored || p->protocol >= PROTOCOL_NUMBER_ARP || endpoint_is_gateway(p))
			continue;
		if (d->tunnel)
			check_tunnel(f, d);
		else if (findings_may_cite_call(f, d))
			check_call(f, d);
		else if (findings_may_cite(f, d) && !d->scan)
			check(f, d);
	}
	check_gateway(f, GATEWAY_ROWS_REFUSED);
	if (f->policy->mode == MODE_SIMULATED)
		check_gateway(f, GATEWAY_ROWS_OTHER);
	check_other_proxies(f);
}
