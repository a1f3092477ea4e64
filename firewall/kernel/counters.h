/* A run's counters, added up across reloads and across tables that had to be installed again. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "firewall/compile/table.h"

struct counters {
	json_t *entries; /* by name: what it counts, and packets and bytes in the open bundle */
	json_t *kernel;  /* by name: the kernel's figures at the last reading */
	uint64_t quota_used;
};

void counters_init(struct counters *counters);
void counters_free(struct counters *counters);

/* Takes on the counters of a table that is now in force. fresh says that they start from zero. */
void counters_adopt(struct counters *counters, const struct table *table, bool fresh);

/* The same for a table that has only the built-in rules' counters. The others stay in force. */
void counters_adopt_builtin(struct counters *counters, const struct table *table);

must_check int counters_read(struct counters *counters, int nft, const char *table, struct err *e);

/* Puts "rules", an array, and "dropped", an object by reason, into a manifest's policy. */
void counters_describe(const struct counters *counters, json_t *policy);

/* Starts the counts of the next bundle. */
void counters_roll(struct counters *counters);
