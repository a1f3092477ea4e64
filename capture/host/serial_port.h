/*
 * The supervisor's side of one console: getting connected, staying connected, and saying what is
 * known of the stream. It opens the source, which may take root, but never reads from it.
 */
#pragma once

#include "capture/host/losses.h"
#include "capture/host/serial_source.h"

struct serial_port {
	uint32_t index;
	char *path;
	struct serial_counters *shared;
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

void serial_port_open(struct serial_port *port, uint32_t index, const char *path,
		      struct serial_counters *shared, struct bundle *bundle);
void serial_port_close(struct serial_port *port);

/* Tries to connect, or to follow a replaced file. True if there is a new fd for the recorder. */
bool serial_port_connect(struct serial_port *port);

/* Says that something changed at the path, so the next attempts should come quickly. */
void serial_port_retry_now(struct serial_port *port);

/* The recorder saw the end of a source. */
void serial_port_source_closed(struct serial_port *port, uint32_t generation, int error);

/* Records what an operator typed, and only then sends it to the guest. */
must_check int serial_port_type(struct serial_port *port, const void *bytes, size_t len,
				struct err *e);

void serial_port_poll(struct serial_port *port);
void serial_port_count_crash(struct serial_port *port);

/* After a cut: finishes the bundle's part. last also judges the connection. */
void serial_port_settle(struct serial_port *port, bool last);

/* The entry for the open bundle. */
json_t *serial_port_describe(const struct serial_port *port);

/* Starts the counts of the next bundle, while the old one is still open. */
void serial_port_roll(struct serial_port *port);

/* "serial/N.SUFFIX". The caller frees it. */
char *serial_port_file(uint32_t index, const char *suffix);
