/* Adding to the tables, and setting aside what the ignore list explains. */
#pragma once

#include "decode/http_response.h"
#include "report/tables/tables.h"

void tables_init(struct tables *tables, const struct ignore_list *ignored,
		 struct expectations *expected);
void tables_free(struct tables *tables);

/* Gives the place its excuse if it is expected. NULL if the table is full. */
struct destination *tables_destination(struct tables *tables, struct endpoint place,
				       const struct mark *mark);

/* Something that a decoder saw. */
struct sighting {
	enum observation_kind kind;
	const char *const *texts;        /* OBSERVATION_TEXTS of them */
	struct destination *destination; /* or NULL */
	struct mark mark;
	int32_t guest_port;
	const struct http_response *response; /* or NULL */
	uint32_t order; /* from tables_next_order, if it is added later than it was seen; or 0 */
	bool decrypted;
};

/* Returns its row, or NULL if it has none. */
const struct observation *tables_see(struct tables *tables, const struct sighting *sighting);

static inline uint32_t tables_next_order(struct tables *tables)
{
	return ++tables->last_order;
}

/* Returns its number from 1 on, or 0 if the timeline is full. */
uint32_t tables_add_event(struct tables *tables, const struct event *event);

/* From events.jsonl. */
void tables_add_host_event(struct tables *tables, json_t *event);

void tables_add_contact(struct tables *tables, const struct contact *contact);

/* After the last excuse is given: adds each destination's frames to the totals that it is in. */
void tables_add_up(struct tables *tables);

/* The same for frames that have no destination, since the table was full. */
void tables_add_to_totals(struct totals *totals, const struct destination *destination);
