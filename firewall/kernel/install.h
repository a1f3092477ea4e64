/* Putting a ruleset into the kernel, and taking it out. Each call is one atomic batch. */
#pragma once

#include "firewall/compile/compile.h"
#include "firewall/kernel/batch.h"

/* Lists the tables of a family whose names start with prefix. Saved copies do not count. */
must_check int install_list(int nft, enum table_family family, const char *prefix,
			    struct names *names, struct err *e);

/* Returns 1 if a table is in force that an earlier version installed, else 0, or -1. */
must_check int install_has_earlier(int nft, struct err *e);

/* Adds the removal of every table of that name, in any family. */
must_check int install_plan_removal(struct batch *batch, int nft, const char *table, struct err *e);

/* Adds the whole ruleset, in place of any tables of its name. flags are the netdev table's. */
must_check int install_plan_fresh(struct batch *batch, int nft, const struct ruleset *ruleset,
				  uint32_t flags, struct err *e);

/* Adds a test that makes the batch fail with ENOENT unless a chain can name an absent link. */
void install_plan_probe(struct batch *batch, const struct ruleset *ruleset);

/*
 * Adds the change from what is installed to ruleset. Flows, counters and the lease stay, and so do
 * the sets named in outgoing: a packet that is halfway through the old rules would find a deleted
 * map empty, and could slip past a denial. counters has the names of those that the netdev table
 * holds, or is NULL if the kernel must be asked.
 */
must_check int install_plan_swap(struct batch *batch, int nft, const struct ruleset *ruleset,
				 const struct names *outgoing, json_t *counters, struct err *e);

/* Adds the change to what compile_host gave. The host's former sets stay, for the same reason. */
void install_plan_host(struct batch *batch, const struct ruleset *ruleset);
