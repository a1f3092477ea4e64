/* All that a run listens to: its NICs and its consoles, and the events that bring them. */
#pragma once

#include "capture/host/early_bind.h"
#include "capture/host/serial_port.h"
#include "core/loop.h"

struct inputs {
	const struct spec *spec;
	struct bundle *bundle;
	struct shared_counters *shared;
	const struct loop *loop;
	struct links links;
	struct watch links_watch;
	struct inline_run in_line;
	char capture_reason[256]; /* why it is in line, or is not */
	struct nic nics[SPEC_NICS_MAX];
	uint32_t nic_count;
	struct early_bind early_bind;
	int stray_index; /* of the last link that was the guest's, but none of its NICs */
	int paths;
	struct watch paths_watch;
	struct serial_port ports[SPEC_PORTS_MAX];
	int path_watches[SPEC_PORTS_MAX];
	unsigned int appearances[SPEC_PORTS_MAX];
	uint32_t port_count;
};

void inputs_init(struct inputs *inputs, const struct spec *spec, struct bundle *bundle,
		 struct shared_counters *shared, const struct loop *loop);

/*
 * Opening takes three steps. The second allocates the rings, in line if in_line has its link, and
 * attaches to the links that exist. The third tries each console once.
 */
must_check int inputs_listen(struct inputs *inputs, struct err *e);
must_check int inputs_open_nics(struct inputs *inputs, struct err *e);
must_check int inputs_open_ports(struct inputs *inputs, struct err *e);

/* Undoes the second step, so that it can be tried passively. */
void inputs_close_nics(struct inputs *inputs);
void inputs_close(struct inputs *inputs);

/* Adds a NIC that was hot-plugged, whose link has just appeared. */
must_check int inputs_add_nic(struct inputs *inputs, const struct nic_spec *spec, struct err *e);

/* The NIC whose link has that name, or NULL. */
const struct nic *inputs_find_nic(const struct inputs *inputs, const char *link);

/* Logs that a link of the guest's is none of its run's NICs. */
void inputs_log_stray(const struct inputs *inputs, const char *link);

/* Adds a console. With running, the guest may have printed on it already. */
must_check int inputs_add_port(struct inputs *inputs, const char *path, bool running,
			       struct err *e);

/* Handles the link events that are waiting. */
void inputs_read_links(struct inputs *inputs);

/* Tries the consoles that are due, or all. Returns the steady time of the next try. */
int64_t inputs_connect(struct inputs *inputs, bool all);

/* Turns new losses into gaps; with counters, also reads the links. */
void inputs_poll(struct inputs *inputs, bool counters);

/* The two ends of a cut; see nic_mark and nic_settle. A last mark also mutes the rings. */
void inputs_mark(struct inputs *inputs, bool last);
void inputs_settle(struct inputs *inputs, bool last);

/* At a rollover: the first while the old bundle is open, the second once the new one is. */
void inputs_roll(struct inputs *inputs);
void inputs_carry(const struct inputs *inputs);

/* Before the old bundle is sealed. */
void inputs_move_spares(struct inputs *inputs, const struct bundle *previous);

/* Brings the open bundle's manifest up to date. */
void inputs_describe(const struct inputs *inputs);

/* Whether the guest has sent a frame or printed a byte, as far as the last poll saw. */
bool inputs_heard_guest(const struct inputs *inputs);

/* Whether a guest that has been heard from is without its recording program. */
bool inputs_lack_program(const struct inputs *inputs);

/* How many NICs have ever been up. */
uint32_t inputs_arrived(const struct inputs *inputs);

/* Whether there are NICs, and none has come yet. */
bool inputs_awaiting(const struct inputs *inputs);

/* The steady time since which every NIC that came has been gone, or NEVER. */
int64_t inputs_gone_since(const struct inputs *inputs);
