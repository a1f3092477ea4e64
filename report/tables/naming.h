/* The host names of a run, and the addresses that the network resolved them to. */
#pragma once

#include "report/tables/tables.h"

/*
 * Notes a use of a name, or of an address in its place. sought is false for one that is routine or
 * excused. NULL for an empty name, or if the table is full.
 */
struct naming *naming_note(struct tables *tables, const char *name, bool sought);

/* Keeps what an answer of the network's says about its name. */
void naming_learn(struct tables *tables, struct naming *naming,
		  const char *const texts[OBSERVATION_TEXTS]);

/* The same for an answer from before a rollover. Its name is not one of this bundle's yet. */
void naming_learn_earlier(struct tables *tables, const char *const texts[OBSERVATION_TEXTS]);

/* The last name that an answer gave the address to, or NULL. An earlier one is noted hereby. */
const char *naming_last_for(struct tables *tables, const struct ip *address);

/* Whether any answer gave that name the address. */
bool naming_resolved_to(const struct tables *tables, const char *name, const struct ip *address);
