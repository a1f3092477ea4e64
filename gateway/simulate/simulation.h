/* What a simulation has for its whole run: the operator's files, a clock, and what the guest sent.
 */
#pragma once

#include "core/buffer.h"
#include "gateway/shared/gateway_state.h"
#include "gateway/simulate/site_files.h"

struct simulation {
	struct gateway_state *state;
	struct site_files files;
	int queue;       /* see evidence/sent_files.h */
	struct map kept; /* the hashes that are in it */
	uint64_t held;   /* bytes, in all items that are under way */
	int ntp;
	struct watch ntp_watch;
};

/* pack may be /dev/null. NULL on error. */
struct simulation *simulation_open(struct gateway_state *state, int pack, int queue, int ntp,
				   struct err *e);

/* Takes over the next bundle's queue, which starts with all of sent_cap. */
void simulation_switch_queue(struct simulation *simulation, int queue);

/* A body, a mail or a connection's bytes. A zeroed struct is empty. */
struct sent_item {
	struct buffer bytes;
	uint64_t size; /* with what there was no room for */
};

void sent_item_add(struct simulation *simulation, struct sent_item *item, const void *bytes,
		   size_t len);

/* Puts it into the bundle, says so in a line of the log, and empties it. */
void sent_item_keep(struct simulation *simulation, struct sent_item *item, json_t *line);
