#include "report/findings/findings.h"

#include "core/buffer.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "report/findings/gateway_row.h"
#include "report/findings/ignore_list.h"

/* So that a flood of frames cannot push the console and the host off the timeline. */
#define EVENTS_RESERVED 10000

void findings_init(struct findings *f, const struct aside *aside)
{
	*f = (struct findings){ .aside = aside,
				.names = { sizeof(struct naming), NAMES_MAX, TABLE_BYTES_MAX },
				.addresses = { sizeof(const char *), NAMES_MAX },
				.passage_rules = { 1, PASSAGES_MAX, TABLE_BYTES_MAX },
				.passage_details = { 1, EVENTS_MAX, TABLE_BYTES_MAX },
				.host_events = json_build("[]"),
				.consoles = json_build("[]") };
	for (size_t i = 0; i < ARRAY_LEN(f->destinations); i++)
		f->destinations[i] = (struct map){ sizeof(struct destination), DESTINATIONS_MAX };
	for (size_t i = 0; i < SIGHTING_KINDS; i++)
		f->sightings[i] =
			(struct map){ sizeof(struct sighting), SIGHTINGS_MAX, TABLE_BYTES_MAX };
	for (size_t i = 0; i < PASSAGE_RANKS; i++)
		f->passages[i] =
			(struct map){ sizeof(struct passage), PASSAGES_MAX, TABLE_BYTES_MAX };
}

void findings_free(struct findings *f)
{
	for (size_t i = 0; i < ARRAY_LEN(f->destinations); i++)
		map_free(&f->destinations[i]);
	for (size_t i = 0; i < SIGHTING_KINDS; i++)
		map_free(&f->sightings[i]);
	for (size_t i = 0; i < PASSAGE_RANKS; i++)
		map_free(&f->passages[i]);
	map_free(&f->passage_rules);
	map_free(&f->passage_details);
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

struct destination *findings_destination(struct findings *f, const struct spot *place,
					 const struct mark *mark)
{
	struct map *map = &f->destinations[place->judgement->action != ACTION_BLOCKED];
	bool fresh;
	struct destination *d = map_add(map, place, sizeof(*place), &fresh);

	f->totals.cuts[CUT_DESTINATIONS] += !d;
	if (d && fresh)
		*d = (struct destination){ { *mark, mark->time, 0,
					     !place->noise && aside_has_place(f->aside, place) },
					   map_key(map, d) };
	return d;
}

uint32_t findings_add_event(struct findings *f, const struct event *event)
{
	if (f->event_count >=
	    EVENTS_MAX + (event->mark.frame || event->passage ? 0 : EVENTS_RESERVED)) {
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
static struct naming *add_name(struct findings *f, enum sighting_kind kind, const char *name,
			       const struct destination *d, bool routine)
{
	struct ip ip;
	const bool is_address = ip_try(name, &ip);
	bool fresh;

	if (!*name || (is_address && d && ip_equal(&ip, &d->place->address)) ||
	    (kind == SIGHTING_ANSWER && routine))
		return NULL;

	struct naming *naming = map_add_text(&f->names, name, &fresh);

	f->totals.cuts[CUT_NAMES] += !naming;
	if (!naming)
		return NULL;
	if (fresh)
		*naming = (struct naming){ aside_has_name(f->aside, name), !is_address };
	naming->sought |= !routine;
	return naming;
}

void findings_name(struct findings *f, const char *name, bool routine)
{
	add_name(f, SIGHTING_QUESTION, name, NULL, routine);
}

static void learn_address(struct findings *f, const char *const texts[SIGHTING_TEXTS],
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

static struct sighting *add_sighting(struct findings *f, enum sighting_kind kind,
				     const char *const texts[SIGHTING_TEXTS],
				     const struct destination *destination, bool *fresh)
{
	scoped_buffer struct buffer key = { 0 };

	for (size_t i = 0; i < SIGHTING_TEXTS; i++)
		buffer_add(&key, texts[i] ? texts[i] : "", texts[i] ? strlen(texts[i]) + 1 : 1);
	buffer_add(&key, &destination, sizeof(destination));

	struct sighting *s = map_add(&f->sightings[kind], key.data, key.len, fresh);

	if (!*fresh)
		return s;
	*s = (struct sighting){ .kind = kind,
				.destination = destination,
				.texts = { map_key(&f->sightings[kind], s) } };
	for (size_t i = 1; i < SIGHTING_TEXTS; i++)
		s->texts[i] = s->texts[i - 1] + strlen(s->texts[i - 1]) + 1;
	return s;
}

static bool is_aside(const struct findings *f, enum sighting_kind kind,
		     const char *const texts[SIGHTING_TEXTS], const struct naming *naming,
		     const struct destination *destination)
{
	if (kind == SIGHTING_CONSOLE)
		return aside_has_console(f->aside, texts);
	return naming ? naming->aside : destination && destination->seen.aside;
}

bool findings_see(struct findings *f, enum sighting_kind kind,
		  const char *const texts[SIGHTING_TEXTS], struct destination *destination,
		  const struct mark *mark, int32_t guest_port)
{
	const bool routine = destination && destination->place->noise;
	const struct naming *naming =
		kind == SIGHTING_CONSOLE ? NULL : add_name(f, kind, texts[0], destination, routine);
	const char *name = naming && naming->listed ? map_key(&f->names, naming) : NULL;
	const bool aside = is_aside(f, kind, texts, naming, destination);
	bool fresh;
	struct sighting *s = add_sighting(f, kind, texts, destination, &fresh);

	/* A policy decides who may answer on port 53, but the guest can ask anyone on others. */
	if (kind == SIGHTING_ANSWER && destination && destination->place->port == 53)
		learn_address(f, texts, name);
	if ((kind == SIGHTING_TLS || kind == SIGHTING_HTTP) && destination && !destination->claimed)
		destination->claimed = name;
	f->totals.cuts[CUT_SIGHTINGS] += !s;
	if (!s)
		return aside;
	if (fresh)
		s->seen = (struct seen){ .first = *mark, .aside = aside };
	s->seen.last = mark->time;
	s->seen.count++;
	if (!aside)
		findings_add_event(
			f, &(struct event){ *mark, destination, s, .guest_port = guest_port });
	return aside;
}
