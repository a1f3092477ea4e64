/*
 * Crediting a flow's frames to a destination. A connection says which host it is for only after it
 * is open, in SNI, Host or CONNECT, so what it has sent by then is moved to that host's row.
 */
#pragma once

#include "report/tables/add.h"

/* A zeroed struct has no destination yet. */
struct credit {
	struct destination *destination; /* NULL if the table is full */
	const char *claimed;             /* or NULL */
	struct mark first;
	struct amounts amounts; /* since it came to this destination */
	int32_t guest_port;     /* -1 for none */
	uint32_t event;
	bool proxied;
	bool opened; /* its start was seen; for the caller to set */
};

/* Has the frames from mark on go to that place. */
void credit_set(struct tables *tables, struct credit *credit, struct endpoint place,
		const struct mark *mark);

/* The same for a frame that belongs to no flow. */
void credit_set_alone(struct tables *tables, struct credit *credit, struct endpoint place,
		      const struct mark *mark);

/* The guest named a host in the frame at mark. to_proxy says that it did so as one asks a proxy. */
void credit_claim(struct tables *tables, struct credit *credit, const char *name, bool to_proxy,
		  const struct mark *mark);

void credit_add(struct tables *tables, struct credit *credit, const struct captured *frame,
		size_t payload);

/* Ends one exchange, which may have been a contact. What follows from mark on is another. */
void credit_restart(struct tables *tables, struct credit *credit, const struct mark *mark);

/* For a SYN that is not the flow's first frame, so that a stray one before it hides nothing. */
void credit_open(struct credit *credit);
