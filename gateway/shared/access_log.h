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

struct access_log {
	int fd;
	int keys;       /* tls.keys, which counts as a part of it */
	bool simulated; /* every line says so */
	uint64_t size;
	uint64_t cap;
	bool broken; /* a write failed, and may have left half a line */
	struct gateway_usage *usage;
	uint64_t floods[FLOODS];
};

/* Takes over fd, and closes the one before. */
void access_log_switch(struct access_log *log, int fd);

/*
 * Takes over details. Past the cap, or the room on the disk, only a line that is owed is written:
 * the end of something that was let through. Returns false, and counts the line in the usage, if it
 * was not written.
 */
bool access_log_write(struct access_log *log, const char *event, json_t *details,
		      const struct access_decision *decision, bool owed);

/* Adds a line of OpenSSL's to tls.keys. If that fails, the log is broken. */
void access_log_key(struct access_log *log, const char *line);
bool access_log_has_room(const struct access_log *log);

/* The refusal for something that the log has no room for. */
void access_log_refuse(struct access_decision *decision);

void access_log_sum_up_floods(struct access_log *log);

/* The guest's text, cut to a bound, as printable ASCII. NULL gives null. */
json_t *access_log_text(const char *text);
