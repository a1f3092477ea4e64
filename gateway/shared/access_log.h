/* gateway.jsonl. What cannot be written down does not happen. docs/gateway.md has the lines. */
#pragma once

#include "gateway/shared/access.h"
#include "gateway/shared/protocol.h"

/* Refusals that come too fast for a line each. */
enum flood {
	FLOOD_DNS_RATE,
	FLOOD_CONNECTIONS,
	FLOODS,
};

struct logbook {
	int fd;
	uint64_t size;
	uint64_t cap;
	bool broken; /* a write failed, and may have left half a line */
	struct tally *tally;
	uint64_t floods[FLOODS];
};

/* Takes over fd, and closes the one before. */
void logbook_switch(struct logbook *book, int fd);

/*
 * Takes over details. Past the cap only a line that is owed is written: the end of something that
 * was let through. Returns false, and counts the line in the tally, if it was not written.
 */
bool logbook_write(struct logbook *book, const char *event, json_t *details,
		   const struct ruling *ruling, bool owed);
bool logbook_has_room(const struct logbook *book);

/* The refusal for something that the log has no room for. */
void logbook_refuse(struct ruling *ruling);

void logbook_sum_up_floods(struct logbook *book);

/* The guest's text, cut to a bound, as printable ASCII. NULL gives null. */
json_t *logbook_text(const char *text);
