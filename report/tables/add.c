#include "report/tables/add.h"

#include <inttypes.h>

#include "core/buffer.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/ports.h"
#include "core/text.h"
#include "report/tables/expectations.h"
#include "report/tables/naming.h"

/* So that a flood of frames cannot push the console and the host off the timeline. */
#define EVENTS_RESERVED 10000

void tables_init(struct tables *tables, const struct ignore_list *ignored,
		 struct expectations *expected)
{
	*tables = (struct tables){ .ignored = ignored,
				   .expected = expected,
				   .names = { sizeof(struct naming), NAMES_MAX, TABLE_BYTES_MAX },
				   .addresses = { sizeof(const char *), NAMES_MAX },
				   .resolutions = { 0, NAMES_MAX },
				   .earlier_resolutions = { 0, NAMES_MAX, TABLE_BYTES_MAX },
				   .earlier_addresses = { sizeof(const char *) },
				   .responses = { sizeof(struct response_facts), OBSERVATIONS_MAX,
						  TABLE_BYTES_MAX },
				   .listed_flows = { sizeof(struct listed_flow), LISTED_FLOWS_MAX },
				   .hosts = { sizeof(struct host) },
				   .gateway_rules = { 1, GATEWAY_ROWS_MAX, TABLE_BYTES_MAX },
				   .gateway_connections = { sizeof(struct gateway_connection) },
				   .gateway_details = { 1, EVENTS_MAX, TABLE_BYTES_MAX },
				   .link.own_names = { 0, OWN_NAMES_MAX },
				   .link.neighbours = { sizeof(struct neighbour), NEIGHBOURS_MAX },
				   .host_events = json_build("[]"),
				   .consoles = json_build("[]") };
	for (size_t i = 0; i < ARRAY_LEN(tables->destinations); i++)
		tables->destinations[i] =
			(struct map){ sizeof(struct destination), DESTINATIONS_MAX };
	for (size_t i = 0; i < OBSERVATION_KINDS; i++)
		tables->observations[i] = (struct map){ sizeof(struct observation),
							OBSERVATIONS_MAX, TABLE_BYTES_MAX };
	for (size_t i = 0; i < GATEWAY_ROW_RANKS; i++)
		tables->gateway_rows[i] = (struct map){ sizeof(struct gateway_row),
							GATEWAY_ROWS_MAX, TABLE_BYTES_MAX };
}

void tables_free(struct tables *tables)
{
	for (size_t i = 0; i < ARRAY_LEN(tables->destinations); i++)
		map_free(&tables->destinations[i]);
	for (size_t i = 0; i < OBSERVATION_KINDS; i++)
		map_free(&tables->observations[i]);
	for (size_t i = 0; i < GATEWAY_ROW_RANKS; i++)
		map_free(&tables->gateway_rows[i]);
	map_free(&tables->gateway_rules);
	map_free(&tables->gateway_details);
	map_free(&tables->gateway_connections);
	map_free(&tables->names);
	map_free(&tables->addresses);
	map_free(&tables->resolutions);
	map_free(&tables->earlier_resolutions);
	map_free(&tables->earlier_addresses);
	map_free(&tables->responses);
	map_free(&tables->hosts);
	map_free(&tables->listed_flows);
	tls_keys_free(&tables->keys);
	map_free(&tables->probes.signatures);
	map_free(&tables->probes.addresses);
	map_free(&tables->probes.names);
	map_free(&tables->probes.targets);
	map_free(&tables->link.own_names);
	map_free(&tables->link.neighbours);
	prefixes_free(&tables->link.subnets);
	prefixes_free(&tables->link.routers);
	prefixes_free(&tables->link.resolvers);
	free(tables->events);
	free(tables->contacts);
	json_decref(tables->host_events);
	json_decref(tables->consoles);
	names_free(&tables->damage);
}

struct destination *tables_destination(struct tables *tables, struct endpoint place,
				       const struct mark *mark)
{
	struct map *map = &tables->destinations[place.decision->action != ACTION_BLOCKED];
	bool fresh;

	if (place.excuse == EXCUSE_EXPECTED ||
	    (place.excuse == EXCUSE_SELF_CHECK && place.claimed &&
	     !map_find_text(&tables->probes.names, place.claimed)))
		place.excuse = EXCUSE_NONE;
	if (!place.noise && !place.excuse &&
	    ignore_list_has_place(expectations_at(tables->expected, mark->time), &place))
		place.excuse = EXCUSE_EXPECTED;

	struct destination *d = map_add(map, &place, sizeof(place), &fresh);

	if (d && fresh)
		*d = (struct destination){ .seen.ignored =
						   !place.noise &&
						   ignore_list_has_place(tables->ignored, &place),
					   .place = map_key(map, d),
					   .excuse = place.excuse };
	/* A row is empty when it is new, and when all its flows turned out to be for other names.
	 */
	if (d && (!d->seen.count || mark->frame < d->seen.first.frame))
		d->seen.first = *mark;
	return d;
}

uint32_t tables_add_event(struct tables *tables, const struct event *event)
{
	if (tables->event_count >=
	    EVENTS_MAX + (event->mark.frame || event->entry ? 0 : EVENTS_RESERVED)) {
		tables->totals.cuts[CUT_TIMELINE]++;
		return 0;
	}
	APPEND(tables->events, tables->event_count, *event);
	if (!event->order)
		tables->events[tables->event_count - 1].order = tables_next_order(tables);
	return (uint32_t)tables->event_count;
}

void tables_add_host_event(struct tables *tables, json_t *event)
{
	if (json_array_size(tables->host_events) == HOST_EVENTS_MAX) {
		tables->totals.cuts[CUT_TIMELINE]++;
		return;
	}
	json_push(tables->host_events, json_incref(event));
	tables_add_event(tables, &(struct event){ { json_get_time(event, "time", 0) },
						  .host = event,
						  .guest_port = -1 });
}

void tables_add_contact(struct tables *tables, const struct contact *contact)
{
	if (tables->contact_count == CONTACTS_MAX)
		tables->totals.contacts_cut++;
	else
		APPEND(tables->contacts, tables->contact_count, *contact);
}

static const char *text_after(const char *text)
{
	return text + strlen(text) + 1;
}

/* Equal responses are one object. NULL if the table is full. */
static const struct response_facts *keep_response(struct tables *tables,
						  const struct http_response *r)
{
	scoped_buffer struct buffer key = { 0 };
	bool fresh;

	buffer_add(&key, r->location.text, strlen(r->location.text) + 1);
	buffer_add(&key, r->type.text, strlen(r->type.text) + 1);
	buffer_add(&key, r->body.hash.hex, strlen(r->body.hash.hex) + 1);
	buffer_format(&key, "%u %d %" PRIu64, r->status, r->body.content, r->body.size);

	struct response_facts *kept = map_add(&tables->responses, key.data, key.len, &fresh);

	tables->totals.cuts[CUT_OBSERVATIONS] += !kept;
	if (!kept || !fresh)
		return kept;
	*kept = (struct response_facts){ r->status, r->body.content, r->body.size,
					 map_key(&tables->responses, kept) };
	kept->type = text_after(kept->location);
	kept->sha256 = text_after(kept->type);
	return kept;
}

static struct observation *add_observation(struct tables *tables, const struct sighting *s,
					   enum excuse excuse, bool *fresh)
{
	const struct response_facts *response =
		s->response ? keep_response(tables, s->response) : NULL;
	struct map *map = &tables->observations[s->kind];
	scoped_buffer struct buffer key = { 0 };

	for (size_t i = 0; i < OBSERVATION_TEXTS; i++)
		buffer_add(&key, s->texts[i] ? s->texts[i] : "",
			   s->texts[i] ? strlen(s->texts[i]) + 1 : 1);
	buffer_add(&key, &s->destination, sizeof(s->destination));
	buffer_add(&key, &response, response ? sizeof(response) : 0);
	buffer_add(&key, (const uint8_t[]){ (uint8_t)excuse, s->decrypted }, 2);

	struct observation *row = map_add(map, key.data, key.len, fresh);

	if (!*fresh)
		return row;
	*row = (struct observation){ .kind = s->kind,
				     .excuse = excuse,
				     .decrypted = s->decrypted,
				     .destination = s->destination,
				     .response = response,
				     .texts = { map_key(map, row) } };
	for (size_t i = 1; i < OBSERVATION_TEXTS; i++)
		row->texts[i] = text_after(row->texts[i - 1]);
	return row;
}

/* A question goes by its name. SNI and Host do not, since the guest chooses them. */
static enum excuse excuse_of(struct tables *tables, const struct sighting *s)
{
	const struct ignore_list *expected = expectations_at(tables->expected, s->mark.time);
	const enum excuse of_place = s->destination ? s->destination->excuse : EXCUSE_NONE;

	if (of_place == EXCUSE_SELF_CHECK)
		return map_find_text(&tables->probes.names, s->texts[0]) ? of_place : EXCUSE_NONE;
	if (s->kind > OBSERVATION_ANSWER)
		return of_place;
	return ignore_list_has_name(expected, s->texts[0]) ? EXCUSE_EXPECTED : EXCUSE_NONE;
}

/* An address counts only if it is not the destination's own, as in CONNECT through a proxy. */
static struct naming *note_name(struct tables *tables, const struct sighting *s, enum excuse excuse)
{
	const struct endpoint *place = s->destination ? s->destination->place : NULL;
	const bool routine = place && place->noise;
	struct ip ip;

	if (s->kind == OBSERVATION_CONSOLE || (s->kind == OBSERVATION_ANSWER && routine) ||
	    (place && ip_try(s->texts[0], &ip) && ip_equal(&ip, &place->address)))
		return NULL;

	struct naming *naming = naming_note(tables, s->texts[0], !routine && !excuse);

	/* A policy decides who may answer on port 53, but the guest can ask anyone on others. */
	if (naming && s->kind == OBSERVATION_ANSWER && place && place->port == PORT_DNS)
		naming_learn(tables, naming, s->texts);
	return naming;
}

/* With mDNS or LLMNR, a system asks for all records of its own name to see that it is free. */
static bool probes_own_name(const struct sighting *s)
{
	return s->kind == OBSERVATION_QUESTION && s->destination && s->destination->place->noise &&
	       text_equal(s->texts[1], "ANY");
}

const struct observation *tables_see(struct tables *tables, const struct sighting *s)
{
	if (probes_own_name(s)) {
		map_add_text(&tables->link.own_names, s->texts[0], NULL);
		return NULL;
	}

	const enum excuse excuse = excuse_of(tables, s);
	const struct naming *naming = note_name(tables, s, excuse);
	const uint32_t order = s->order ? s->order : tables_next_order(tables);
	bool ignored = naming ? naming->ignored : s->destination && s->destination->seen.ignored;
	bool fresh;
	struct observation *row = add_observation(tables, s, excuse, &fresh);

	tables->totals.cuts[CUT_OBSERVATIONS] += !row;
	if (!row)
		return NULL;
	if (s->kind == OBSERVATION_CONSOLE)
		ignored = ignore_list_has_console(tables->ignored, s->texts);
	if (fresh || order < row->order) {
		row->seen.first = s->mark;
		row->order = order;
	}
	if (s->mark.time > row->seen.last)
		row->seen.last = s->mark.time;
	row->seen.ignored = ignored;
	row->seen.count++;
	if (!ignored)
		tables_add_event(tables,
				 &(struct event){ s->mark, s->destination, row,
						  .guest_port = s->guest_port, .order = order });
	return row;
}

void tables_add_to_totals(struct totals *totals, const struct destination *d)
{
	const uint64_t sent = d->amounts.frames[SIDE_GUEST];
	const uint64_t all = sent + d->amounts.frames[SIDE_NETWORK];

	if (d->place->noise) {
		totals->routine += all;
	} else if (d->seen.ignored) {
		totals->ignored += all;
	} else if (d->excuse) {
		totals->excused += all;
	} else {
		totals->blocked += decision_blocks(d->place->decision) || d->unserved ? sent : 0;
		totals->forged += d->place->decision->forged ? sent : 0;
	}
}

void tables_add_up(struct tables *tables)
{
	tables_each_destination(tables, const struct destination, d)
		tables_add_to_totals(&tables->totals, d);
}
