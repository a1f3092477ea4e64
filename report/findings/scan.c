/*
 * A scan is many probes: to many addresses that no name led to, or to many ports of one. On its own
 * link a guest must ask for each address first, so there most of a scan is only ARP.
 */
#include <inttypes.h>

#include "core/buffer.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "report/findings/detect.h"
#include "report/tables/ignore_list.h"

#define SCAN_ADDRESSES_MIN 10
#define SCAN_PORTS_MIN 10
#define PORTS_NAMED 6

struct probes {
	struct destination **items;
	size_t count;
};

struct scan {
	struct probes probes;
	struct frames_cited cited;
	struct amounts amounts;

	size_t addresses;
	size_t ports;
	size_t answered; /* addresses */
	bool pinged;
	struct buffer port_list;
};

static bool asks_for_neighbour(const struct endpoint *p)
{
	if (p->noise)
		return text_equal(p->noise, "ARP") || text_equal(p->noise, "neighbour discovery");
	return p->protocol == PROTOCOL_NUMBER_ARP;
}

static bool is_probe(const struct findings *f, const struct destination *d)
{
	const struct amounts *a = &d->amounts;

	if (d->scan || d->seen.ignored || d->place->protocol == PROTOCOL_NUMBER_LINK)
		return false;
	/* A neighbour that answers is one that the guest has business with, or that asked first. */
	if (d->place->noise)
		return asks_for_neighbour(d->place) && a->frames[SIDE_GUEST] &&
		       !map_find(&f->tables->link.neighbours, &d->place->address,
				 sizeof(struct ip)) &&
		       !ignore_list_has_place(f->tables->ignored, d->place);
	if (!findings_may_cite(f, d) || endpoint_is_gateway(d->place))
		return false;
	if (d->place->protocol == IPPROTO_TCP)
		return !a->payload[SIDE_GUEST] && a->payload[SIDE_NETWORK] <= PROBE_PAYLOAD_MAX;
	return a->payload[SIDE_GUEST] <= PROBE_PAYLOAD_MAX &&
	       (d->place->port < 0 || !a->payload[SIDE_NETWORK]);
}

static int by_address(const void *left, const void *right)
{
	const struct endpoint *a = (*(struct destination *const *)left)->place;
	const struct endpoint *b = (*(struct destination *const *)right)->place;
	const int order = memcmp(&a->address, &b->address, sizeof(a->address));

	return order ? order : a->port - b->port;
}

static int by_port(const void *left, const void *right)
{
	const struct endpoint *a = (*(struct destination *const *)left)->place;
	const struct endpoint *b = (*(struct destination *const *)right)->place;

	return a->port != b->port ? a->port - b->port : by_address(left, right);
}

static bool same_address(const struct probes *p, size_t a, size_t b)
{
	return ip_equal(&p->items[a]->place->address, &p->items[b]->place->address);
}

/* The gateway's handshake says nothing of the address that a probe was bound for. */
static bool was_answered(const struct destination *d)
{
	return d->amounts.frames[SIDE_NETWORK] &&
	       !(d->place->decision->caught && destination_is_stopped(d));
}

static void count_addresses(struct scan *s)
{
	const struct probes *p = &s->probes;
	bool answered = false;

	SORT(p->items, p->count, by_address);
	for (size_t i = 0; i < p->count; i++) {
		const struct destination *d = p->items[i];

		if (!i || !same_address(p, i, i - 1)) {
			s->addresses++;
			answered = false;
		}
		s->answered += !answered && was_answered(d);
		answered |= was_answered(d);
		s->pinged |= d->place->port < 0 && !asks_for_neighbour(d->place);

		amounts_add(&s->amounts, &d->amounts, 1);
		cite_destination(&s->cited, d);
	}
}

/* As "22, 80 and 445". */
static void count_ports(struct scan *s)
{
	const struct probes *p = &s->probes;
	int32_t named[PORTS_NAMED] = { 0 };

	SORT(p->items, p->count, by_port);
	for (size_t i = 0; i < p->count; i++) {
		const int32_t port = p->items[i]->place->port;

		if (port < 0 || (i && port == p->items[i - 1]->place->port))
			continue;
		if (s->ports < PORTS_NAMED)
			named[s->ports] = port;
		s->ports++;
	}
	buffer_text(&s->port_list, "");
	for (size_t i = 0; i < s->ports && i < PORTS_NAMED; i++) {
		if (i)
			buffer_text(&s->port_list, i + 1 == s->ports ? " and " : ", ");
		buffer_format(&s->port_list, "%d", named[i]);
	}
	if (s->ports > PORTS_NAMED)
		buffer_format(&s->port_list, " and %zu more", s->ports - PORTS_NAMED);
}

static void add_row(struct findings *f, const struct scan *s)
{
	const struct destination *first = s->probes.items[0];
	json_t *row = json_build(
		"{sb ss? so ss? so so}", "blocked", !s->cited.passed, "address",
		s->addresses == 1 ? ip_format(&first->place->address).text : NULL, "addresses",
		json_count(s->addresses), "ports", s->ports ? s->port_list.data : NULL, "answered",
		json_count(s->answered), "destinations", json_count(s->probes.count));

	json_merge(row, json_build("{so so so so so}", "bytes_from_guest",
				   json_count(s->amounts.bytes[SIDE_GUEST]), "bytes_to_guest",
				   json_count(s->amounts.bytes[SIDE_NETWORK]), "first_seen",
				   json_time(s->cited.first), "last_seen", json_time(s->cited.last),
				   "frame", json_count(s->cited.numbers[0])));
	json_push(f->scan_rows, row);
	for (size_t i = 0; i < s->probes.count; i++)
		s->probes.items[i]->scan = (uint32_t)json_array_size(f->scan_rows);
}

static void say_sweep(struct findings *f, const struct scan *s, const char *class)
{
	scoped_buffer struct buffer how = { 0 };

	if (s->ports)
		buffer_format(&how, " on port%s %s%s", text_plural(s->ports), s->port_list.data,
			      s->pinged ? ", and by ping" : "");
	else
		buffer_text(&how, s->pinged ? " by ping" : " on its own link");
	if (s->answered)
		buffer_format(&how, "; %zu answered", s->answered);
	findings_add(f, &(struct finding){ FINDING_SCAN, &s->cited }, "tried %zu %s addresses%s",
		     s->addresses, class, how.data);
}

/* class is that of a sweep's addresses, or NULL for the ports of one. */
static void try_scan(struct findings *f, struct probes probes, const char *class)
{
	struct scan s = { probes };

	count_addresses(&s);
	count_ports(&s);
	if (class && s.addresses >= SCAN_ADDRESSES_MIN) {
		say_sweep(f, &s, class);
		add_row(f, &s);
	} else if (!class && s.ports >= SCAN_PORTS_MIN) {
		findings_add(f, &(struct finding){ FINDING_SCAN, &s.cited, probes.items[0] },
			     "tried %zu ports of %s: %s", s.ports,
			     host_text_of(probes.items[0]).text, s.port_list.data);
		add_row(f, &s);
	}
	buffer_free(&s.port_list);
}

/* Any probe of the LAN belongs with the others. On the internet, a lone port is another matter. */
static void drop_lone_ports(struct probes *p)
{
	size_t kept = 0;
	int32_t before = INT32_MIN;

	SORT(p->items, p->count, by_port);
	for (size_t i = 0; i < p->count; i++) {
		const int32_t port = p->items[i]->place->port;

		if (port == before || (i + 1 < p->count && port == p->items[i + 1]->place->port))
			p->items[kept++] = p->items[i];
		before = port;
	}
	p->count = kept;
}

/* The address that a gateway has made up for a name stands for one on the internet. */
static bool is_private(const struct endpoint *p)
{
	if (p->decision->caught && p->resolved)
		return false;
	return ip_is_private(&p->address) || asks_for_neighbour(p);
}

static void find_sweep(struct findings *f, bool private)
{
	struct probes p = { 0 };

	tables_each_destination(f->tables, struct destination, d) {
		if (is_probe(f, d) && (private || !d->place->resolved) &&
		    is_private(d->place) == private)
			APPEND(p.items, p.count, d);
	}
	if (!private)
		drop_lone_ports(&p);
	if (p.count >= SCAN_ADDRESSES_MIN)
		try_scan(f, p, private ? "private" : "public");
	free(p.items);
}

static void find_port_scans(struct findings *f)
{
	struct probes p = { 0 };

	tables_each_destination(f->tables, struct destination, d) {
		if (d->place->port >= 0 && is_probe(f, d))
			APPEND(p.items, p.count, d);
	}
	SORT(p.items, p.count, by_address);
	for (size_t start = 0, end; start < p.count; start = end) {
		for (end = start + 1; end < p.count && same_address(&p, start, end);)
			end++;
		if (end - start >= SCAN_PORTS_MIN)
			try_scan(f, (struct probes){ p.items + start, end - start }, NULL);
	}
	free(p.items);
}

void detect_scans(struct findings *f)
{
	f->scan_rows = json_build("[]");
	find_sweep(f, true);
	find_sweep(f, false);
	find_port_scans(f);
}
