#include "report/findings/findings.h"

#include "core/buffer.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "report/findings/ignore_list.h"

/* So that a flood of frames cannot push the console and the host off the timeline. */
#define EVENTS_RESERVED 10000

void findings_init(struct findings *f, const struct ignore_list *ignored)
{
	*f = (struct findings){ .ignored = ignored,
				.names = { sizeof(struct naming), NAMES_MAX, TABLE_BYTES_MAX },
				.addresses = { sizeof(const char *), NAMES_MAX },
				.gateway_rules = { 1, GATEWAY_ROWS_MAX, TABLE_BYTES_MAX },
				.gateway_details = { 1, EVENTS_MAX, TABLE_BYTES_MAX },
				.host_events = json_build("[]"),
				.consoles = json_build("[]") };
	for (size_t i = 0; i < ARRAY_LEN(f->destinations); i++)
		f->destinations[i] = (struct map){ sizeof(struct destination), DESTINATIONS_MAX };
	for (size_t i = 0; i < OBSERVATION_KINDS; i++)
		f->observations[i] = (struct map){ sizeof(struct observation), OBSERVATIONS_MAX,
						   TABLE_BYTES_MAX };
	for (size_t i = 0; i < GATEWAY_ROW_RANKS; i++)
		f->gateway_rows[i] = (struct map){ sizeof(struct gateway_row), GATEWAY_ROWS_MAX,
						   TABLE_BYTES_MAX };
}

void findings_free(struct findings *f)
{
	for (size_t i = 0; i < ARRAY_LEN(f->destinations); i++)
		map_free(&f->destinations[i]);
	for (size_t i = 0; i < OBSERVATION_KINDS; i++)
		map_free(&f->observations[i]);
	for (size_t i = 0; i < GATEWAY_ROW_RANKS; i++)
		map_free(&f->gateway_rows[i]);
	map_free(&f->gateway_rules);
	map_free(&f->gateway_details);
	map_free(&f->names);
	map_free(&f->addresses);
	free(f->events);
	json_decref(f->host_events);
	json_decref(f->consoles);
	names_free(&f->damage);
}

const char *findings_name_of(const struct findings *f, const struct ip *address)
{
	const char *const *name = map_find(&f->addresses, address, sizeof(*address));

	return name ? *name : NULL;
}

struct destination *findings_destination(struct findings *f, const struct endpoint *place,
					 const struct mark *mark)
{
	struct map *map = &f->destinations[place->decision->action != ACTION_BLOCKED];
	bool fresh;
	struct destination *d = map_add(map, place, sizeof(*place), &fresh);

	f->totals.cuts[CUT_DESTINATIONS] += !d;
	if (d && fresh)
		*d = (struct destination){ { *mark, mark->time, 0,
					     !place->noise &&
						     ignore_list_has_place(f->ignored, place) },
					   map_key(map, d) };
	return d;
}

uint32_t findings_add_event(struct findings *f, const struct event *event)
{
	if (f->event_count >=
	    EVENTS_MAX + (event->mark.frame || event->entry ? 0 : EVENTS_RESERVED)) {
		f->totals.cuts[CUT_TIMELINE]++;
		return 0;
	}
	f->events = mem_grow(f->events, f->event_count, sizeof(*event));
	f->events[f->event_count] = *event;
	f->events[f->event_count].order = (uint32_t)f->event_count;
	return (uint32_t)++f->event_count;
}

void findings_add_host_event(struct findings *f, json_t *event)
{
	if (json_array_size(f->host_events) == HOST_EVENTS_MAX) {
		f->totals.cuts[CUT_TIMELINE]++;
		return;
	}
	json_push(f->host_events, json_incref(event));
	findings_add_event(f, &(struct event){ { json_get_time(event, "time", 0) },
					       .host = event,
					       .guest_port = -1 });
}

/* An address counts only if it is not the destination's own, as in CONNECT through a proxy. */
static struct naming *add_name(struct findings *f, enum observation_kind kind, const char *name,
			       const struct destination *d, bool routine)
{
	struct ip ip;
	const bool is_address = ip_try(name, &ip);
	bool fresh;

	if (!*name || (is_address && d && ip_equal(&ip, &d->place->address)) ||
	    (kind == OBSERVATION_ANSWER && routine))
		return NULL;

	struct naming *naming = map_add_text(&f->names, name, &fresh);

	f->totals.cuts[CUT_NAMES] += !naming;
	if (!naming)
		return NULL;
	if (fresh)
		*naming = (struct naming){ ignore_list_has_name(f->ignored, name), !is_address };
	naming->sought |= !routine;
	return naming;
}

void findings_name(struct findings *f, const char *name, bool routine)
{
	add_name(f, OBSERVATION_QUESTION, name, NULL, routine);
}

static void learn_address(struct findings *f, const char *const texts[OBSERVATION_TEXTS],
			  const char *name)
{
	struct ip ip;

	if (!name || !(text_equal(texts[1], "A") || text_equal(texts[1], "AAAA")) ||
	    !ip_try(texts[2], &ip))
		return;
	if (f->addresses.count == f->addresses.max_count)
		map_remove(&f->addresses, map_first(&f->addresses));
	*(const char **)map_add(&f->addresses, &ip, sizeof(ip), NULL) = name;
}

static struct observation *add_observation(struct findings *f, enum observation_kind kind,
					   const char *const texts[OBSERVATION_TEXTS],
					   const struct destination *destination, bool *fresh)
{
	scoped_buffer struct buffer key = { 0 };

	for (size_t i = 0; i < OBSERVATION_TEXTS; i++)
		buffer_add(&key, texts[i] ? texts[i] : "", texts[i] ? strlen(texts[i]) + 1 : 1);
	buffer_add(&key, &destination, sizeof(destination));

	struct observation *s = map_add(&f->observations[kind], key.data, key.len, fresh);

	if (!*fresh)
		return s;
	*s = (struct observation){ .kind = kind,
				   .destination = destination,
				   .texts = { map_key(&f->observations[kind], s) } };
	for (size_t i = 1; i < OBSERVATION_TEXTS; i++)
		s->texts[i] = s->texts[i - 1] + strlen(s->texts[i - 1]) + 1;
	return s;
}

static bool is_ignored(const struct findings *f, enum observation_kind kind,
		       const char *const texts[OBSERVATION_TEXTS], const struct naming *naming,
		       const struct destination *destination)
{
	if (kind == OBSERVATION_CONSOLE)
		return ignore_list_has_console(f->ignored, texts);
	return naming ? naming->ignored : destination && destination->seen.ignored;
}

bool findings_see(struct findings *f, enum observation_kind kind,
		  const char *const texts[OBSERVATION_TEXTS], struct destination *destination,
		  const struct mark *mark, int32_t guest_port)
{
	const bool routine = destination && destination->place->noise;
	const struct naming *naming = kind == OBSERVATION_CONSOLE
					      ? NULL
					      : add_name(f, kind, texts[0], destination, routine);
	const char *name = naming && naming->listed ? map_key(&f->names, naming) : NULL;
	const bool ignored = is_ignored(f, kind, texts, naming, destination);
	bool fresh;
	struct observation *s = add_observation(f, kind, texts, destination, &fresh);

	/* A policy decides who may answer on port 53, but the guest can ask anyone on others. */
	if (kind == OBSERVATION_ANSWER && destination && destination->place->port == 53)
		learn_address(f, texts, name);
	if ((kind == OBSERVATION_TLS || kind == OBSERVATION_HTTP) && destination &&
	    !destination->claimed)
		destination->claimed = name;
	f->totals.cuts[CUT_OBSERVATIONS] += !s;
	if (!s)
		return ignored;
	if (fresh)
		s->seen = (struct seen){ .first = *mark, .ignored = ignored };
	s->seen.last = mark->time;
	s->seen.count++;
	if (!ignored)
		findings_add_event(
			f, &(struct event){ *mark, destination, s, .guest_port = guest_port });
	return ignored;
}
