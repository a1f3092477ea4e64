/* The supervisor's end of the recorder: starting it, serving it files, and restarting it. */
#pragma once

#include "capture/host/inputs.h"
#include "core/process/child.h"

enum recording_state {
	RECORDING_ARMING,
	RECORDING_LIVE,
	RECORDING_CUTTING,
	RECORDING_CUT, /* all files are closed, and the recorder waits for recording_resume */
	RECORDING_FINISHING,
	RECORDING_FINISHED,
	RECORDING_BROKEN, /* no recorder can be kept alive; see failure */
};

struct open_segment {
	uint32_t number; /* of the open or next segment */
	bool open;
};

struct recording {
	enum recording_state state;
	struct err failure;
	bool rollover_due;
	struct inputs *inputs;
	struct shared_counters *shared;
	int shared_fd;
	int writer_lock;
	struct role recorder;
	int commands;
	int files;
	struct watch commands_watch;
	struct watch files_watch;
	/* What the current recorder has been given. */
	uint32_t nics_sent;
	uint32_t ports_sent;
	uint32_t generations_sent[SPEC_PORTS_MAX];
	struct open_segment segments[SPEC_NICS_MAX];
	int64_t last_heartbeat;
	unsigned int silent_ticks;
	unsigned int restarts;
	unsigned int recent_deaths;
	int64_t deaths_since;
};

/* Makes the shared counters. Takes over writer_lock. min_free is in bytes. */
must_check int recording_open(struct recording *recording, const struct spec *spec,
			      uint64_t min_free, int writer_lock, struct err *e);

/* Starts the recorder. inputs need not be open yet: starting takes about as long as a ring does. */
must_check int recording_start(struct recording *recording, struct inputs *inputs, struct err *e);

/* Hands it the open inputs. The state becomes LIVE once it has every ring and file. */
void recording_arm(struct recording *recording);

/* Ends a recorder that is still there, and waits for it. */
void recording_close(struct recording *recording);

/* Hands the recorder any NIC, port or console connection that it lacks. */
void recording_update(struct recording *recording);

/* Call every RECORDING_TICK: kills a recorder that hangs. */
#define RECORDING_TICK (250 * MILLISECOND)
void recording_tick(struct recording *recording);

/* The recorder has been reaped. Unless it was done, salvages, counts the gap and restarts it. */
void recording_reaped(struct recording *recording, int wait_status);

/* From LIVE to CUT, or with last to FINISHED. */
void recording_cut(struct recording *recording, bool last);

/* From CUT to LIVE. In a new bundle, segments are numbered from 0 again. */
void recording_resume(struct recording *recording, bool new_bundle);

/* Returns a socket on which struct view_message arrive, or -1. */
must_check int recording_view(struct recording *recording, uint32_t port, bool backlog,
			      struct err *e);
