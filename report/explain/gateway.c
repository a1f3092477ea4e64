/* To the rules, all that is sent to the gateway is allowed. Its log says what became of it. */
#include "core/mem.h"
#include "core/text.h"
#include "decode/http_status.h"
#include "report/collect/gateway_row.h"
#include "report/explain/explain.h"

#define TRUSTED "trusted"

/* detail is a type, a method, the ":PORT" of a tunnel, or "" for any. The caller frees it. */
static char *key_of(bool dns, const char *name, const char *detail)
{
	return text_format("%d %s %s", dns, detail, name);
}

static int how_far_it_got(const struct gateway_row *row)
{
	if (gateway_row_is_refused(row))
		return 0;
	if (gateway_row_reached_nobody(row))
		return 1;
	return *row->texts[GATEWAY_ROW_ADDRESS] ? 3 : 2;
}

/* Where some were served and some refused, the frames cannot be told apart, and count as served. */
static void index_row(struct map *index, struct gateway_row *row, const char *detail)
{
	scoped_free char *key = key_of(gateway_row_is(row, GATEWAY_ROW_KIND, "dns"),
				       row->texts[GATEWAY_ROW_NAME], detail);
	struct gateway_row **slot = map_add_text(index, key, NULL);

	if (!*slot || how_far_it_got(row) > how_far_it_got(*slot))
		*slot = row;
}

static struct gateway_row *find(const struct map *index, bool dns, const char *name,
				const char *detail)
{
	scoped_free char *key = key_of(dns, name, detail);
	struct gateway_row *const *slot = map_find_text(index, key);

	return slot ? *slot : NULL;
}

static const char *detail_of(const struct observation *o)
{
	if (o->kind == OBSERVATION_TLS)
		return "";
	if (o->kind != OBSERVATION_HTTP || !text_equal(o->texts[1], "CONNECT"))
		return o->texts[1];

	const char *port = strrchr(o->texts[2], ':');

	return port ? port : o->texts[1];
}

/* The caller frees it. */
static char *refusal_detail(const char *method)
{
	return text_format("refused %s", method);
}

/* One that was caught is also found by where it was bound, with its name or with none. */
static void index_bound(struct map *index, struct gateway_row *row)
{
	struct gateway_row **any = map_add_text(index, row->texts[GATEWAY_ROW_BOUND], NULL);

	if (!*any || how_far_it_got(row) > how_far_it_got(*any))
		*any = row;
	index_row(index, row, row->texts[GATEWAY_ROW_BOUND]);
}

static void index_each_way(struct map *index, struct gateway_row *row)
{
	if (gateway_row_is(row, GATEWAY_ROW_KIND, "dns")) {
		index_row(index, row, row->texts[GATEWAY_ROW_TYPE]);
		return;
	}
	if (*row->texts[GATEWAY_ROW_BOUND])
		index_bound(index, row);
	if (gateway_row_is_refused(row)) {
		scoped_free char *refusal = refusal_detail(row->texts[GATEWAY_ROW_METHOD]);

		index_row(index, row, refusal);
	}
	if (row->inspected && gateway_row_is(row, GATEWAY_ROW_KIND, "http"))
		index_row(index, row, TRUSTED);
	if (gateway_row_is(row, GATEWAY_ROW_KIND, "tunnel")) {
		scoped_free char *port = text_format(":%d", row->port);

		index_row(index, row, port);
	} else {
		index_row(index, row, row->texts[GATEWAY_ROW_METHOD]);
	}
	index_row(index, row, "");
}

/* A request whose Host is not its session's name is in the log under the latter. */
static struct gateway_row *find_refusal(const struct map *index, const struct observation *o)
{
	if (!o->response || o->response->status != HTTP_STATUS_FORBIDDEN)
		return NULL;
	const char *session = endpoint_name(o->destination->place);
	scoped_free char *detail = refusal_detail(o->texts[1]);
	struct gateway_row *row = find(index, false, o->texts[0], detail);

	return !row && o->decrypted && session ? find(index, false, session, detail) : row;
}

static void match_observation(const struct map *index, struct observation *o)
{
	const bool dns = o->kind <= OBSERVATION_ANSWER;

	if (!o->destination)
		return;
	const bool caught = o->destination->place->decision->caught;

	if (!caught && !endpoint_is_gateway(o->destination->place))
		return;
	struct gateway_row *row = find_refusal(index, o);

	if (!row)
		row = find(index, dns, o->texts[0], detail_of(o));

	/* The log has no frame numbers, and findings point to frames. */
	if (row && (!row->seen.first.frame || o->seen.first.frame < row->seen.first.frame))
		row->seen.first.frame = o->seen.first.frame;
	o->gateway = row;
	/* A hello with another name than its tunnel's fares as the tunnel did. */
	if (!o->gateway && (o->kind == OBSERVATION_TLS || (caught && !dns && !o->decrypted)))
		o->gateway = o->destination->gateway;
	if (o->gateway && !o->excuse)
		o->excuse = o->gateway->excuse;
}

static void match_caught(struct tables *tables, const struct map *index, struct destination *d)
{
	const struct endpoint *p = d->place;
	const char *name = p->claimed ? p->claimed : p->resolved;
	scoped_free char *bound = text_format("%s:%d", ip_format(&p->address).text, p->port);
	struct gateway_row *const *any = map_find_text(index, bound);
	struct gateway_row *row =
		find(index, false, name ? name : ip_format(&p->address).text, bound);

	if (!row && any)
		row = *any;
	d->gateway = row;
	d->unserved = !row && !p->decision->simulated && !name && d->opened &&
		      !d->amounts.payload[SIDE_GUEST];
	if (row && !row->seen.first.frame)
		row->seen.first.frame = d->seen.first.frame;
	/* An address in [expected] explains the refusal too. */
	if (row && d->excuse == EXCUSE_EXPECTED &&
	    gateway_row_is(row, GATEWAY_ROW_NAME, ip_format(&p->address).text))
		gateway_row_excuse(tables, row, d->excuse);
}

/* A browser hangs up on spare connections, so a name counts only if no request for it was read. */
static void count_certificates(struct tables *tables, const struct map *index)
{
	struct map untrusting = { 0 };

	for (size_t rank = GATEWAY_ROWS_WRITE; rank < GATEWAY_ROW_RANKS; rank++) {
		map_each(&tables->gateway_rows[rank], const struct gateway_row, row) {
			const char *name = row->texts[GATEWAY_ROW_NAME];

			if (row->seen.ignored || row->excuse)
				continue;
			if (gateway_row_is(row, GATEWAY_ROW_REASON, "upstream_certificate"))
				tables->totals.unverified_servers += row->seen.count;
			if ((gateway_row_is(row, GATEWAY_ROW_REASON, "certificate_refused") ||
			     gateway_row_is(row, GATEWAY_ROW_REASON, "tls")) &&
			    !find(index, false, name, TRUSTED))
				map_add_text(&untrusting, name, NULL);
		}
	}
	tables->totals.untrusting_names = untrusting.count;
	map_free(&untrusting);
}

void explain_gateway(struct tables *tables)
{
	struct map index = { sizeof(struct gateway_row *) };

	for (size_t rank = 0; rank < GATEWAY_ROW_RANKS; rank++) {
		map_each(&tables->gateway_rows[rank], struct gateway_row, row)
			index_each_way(&index, row);
	}
	count_certificates(tables, &index);
	tables_each_destination(tables, struct destination, d) {
		if (d->place->decision->caught && d->place->protocol == IPPROTO_TCP)
			match_caught(tables, &index, d);
		else if (d->place->proxied && endpoint_is_gateway(d->place))
			d->gateway = find(&index, false, d->place->claimed, "");
		if (d->gateway && !d->excuse)
			d->excuse = d->gateway->excuse;
	}
	for (size_t kind = 0; kind <= OBSERVATION_HTTP; kind++) {
		map_each(&tables->observations[kind], struct observation, o)
			match_observation(&index, o);
	}
	map_free(&index);
}
