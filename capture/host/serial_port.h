/*
 * The supervisor's side of one console: getting connected, staying connected, and saying what is
 * known of the stream. It opens the source, which may take root, but never reads from it.
 */
#pragma once

#include "capture/host/losses.h"
#include "capture/host/serial_source.h"

struct port {
	uint32_t index;
	char *path;
	struct board_port *board;
	struct losses losses;
	int64_t wanted_since; /* wall */

	int fd; /* kept, so that the connection outlives a recorder */
	struct source source;
	uint32_t generation; /* how many times it was connected */
	bool reconnected;    /* to the same server as before */
	uint64_t taken_before_connect;
	int64_t first_connected; /* wall */
	bool guest_waits; /* for the run to be armed, so a source that is there already has been
			     silent */
	bool late;
	bool accepted; /* by the socket's server; then nobody else can be in the way */
	bool hung_up;  /* a pty, which drops what had not been read yet */
	uint64_t skipped;

	int64_t refused_at;  /* wall */
	int64_t retry_at;    /* steady */
	int64_t eager_until; /* steady */
	struct err failure;  /* why the last attempt did not connect */

	uint64_t written_before; /* in earlier bundles */
	uint64_t lost_before;
	struct sink input;
};

void port_open(struct port *port, uint32_t index, const char *path, struct board_port *board,
	       struct bundle *bundle);
void port_close(struct port *port);

/* Tries to connect, or to follow a replaced file. True if there is a new fd for the recorder. */
bool port_connect(struct port *port);

/* Says that something changed at the path, so the next attempts should come quickly. */
void port_nudge(struct port *port);

/* The recorder saw the end of a source. */
void port_source_closed(struct port *port, uint32_t generation, int error);

/* Records what an operator typed, and only then sends it to the guest. */
must_check int port_type(struct port *port, const void *bytes, size_t len, struct err *e);

void port_poll(struct port *port);
void port_count_crash(struct port *port);

/* After a cut: finishes the bundle's part. last also judges the connection. */
void port_settle(struct port *port, bool last);

/* The entry for the open bundle. */
json_t *port_describe(const struct port *port);

/* Starts the counts of the next bundle, while the old one is still open. */
void port_roll(struct port *port);

/* "serial/N.SUFFIX". The caller frees it. */
char *port_file(uint32_t index, const char *suffix);
