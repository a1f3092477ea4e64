/*
 * What the supervisor knows of a recording, and how the recorder's messages change that. A recorder
 * may be subverted, so all is checked.
 */
#pragma once

#include "capture/host/inputs.h"
#include "capture/host/segments.h"

enum recording_state {
	RECORDING_ARMING,
	RECORDING_LIVE,
	RECORDING_CUTTING,
	RECORDING_CUT, /* all files are closed, and the recorder waits for recording_resume */
	RECORDING_FINISHING,
	RECORDING_FINISHED,
	RECORDING_BROKEN, /* no recorder can be kept alive; see failure */
};

struct open_segments {
	uint32_t number; /* of the oldest that is unfinished, or else of the next */
	uint32_t count;  /* unfinished; they are finished in order */
	bool salvage_begun;
};

struct recording {
	enum recording_state state;
	struct err failure;
	bool rollover_due;
	struct inputs *inputs;
	struct shared_counters *shared;
	int shared_fd;
	int writer_lock;
	struct child recorder;
	/* After a crash the NICs are gone through in turn, and only then is there a new recorder.
	 */
	bool salvaging;
	uint32_t salvage_nic;
	struct salvage salvage;
	/* What the current recorder has been given. */
	uint32_t nics_sent;
	uint32_t ports_sent;
	uint32_t generations_sent[SPEC_PORTS_MAX];
	struct open_segments segments[SPEC_NICS_MAX];
	int64_t last_heartbeat;
	unsigned int restarts;
	unsigned int recent_deaths;
	int64_t deaths_since;
};

/* As on_message in child.h, for a struct recording. */
bool recording_on_message(void *recording, const char *data, size_t len);

/* Answers the writer thread. */
void recording_answer(struct recording *recording, int32_t error, int fd);

/* Of a NIC's oldest unfinished segment, or of a port's file. The caller frees it. */
char *recording_path(const struct recording *recording, enum file_kind kind, uint32_t index);

/* Lists and counts a NIC's oldest unfinished segment. */
void recording_finish_segment(struct recording *recording, uint32_t nic,
			      const struct file_summary *summary);

/* Makes the spare file, which the recorder has written to, the NIC's open segment. */
void recording_take_spare(struct recording *recording, uint32_t nic);
