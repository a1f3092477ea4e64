/*
 * The recorder's third thread, which does the waiting for the disk. It syncs open files, and
 * finishes full segments, in the order asked, while the writer goes on in the next one. Under a
 * flood the writer also leaves a segment's hash to it.
 */
#pragma once

#include <pthread.h>

#include "capture/protocol.h"
#include "evidence/sink.h"

#define SYNCER_JOBS_MAX (SEGMENTS_UNFINISHED_MAX + SPEC_NICS_MAX + 2 * SPEC_PORTS_MAX)

struct sync_job {
	struct sink sink;
	struct recorder_message message; /* MESSAGE_CLOSED to close it, or else only a sync */
};

struct syncer {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct sync_job jobs[SYNCER_JOBS_MAX]; /* a job stays here until it is done */
	size_t first;
	size_t count;
	size_t segments; /* among them */
	bool started;
	int channel;
	_Atomic int error; /* of the last sync that failed, until the writer takes it */
};

/* The thread runs until the process ends. */
must_check int syncer_start(struct syncer *syncer, int channel, struct err *e);

/* Only when it is idle, once for each file. The sink must stay open, or be closed through it. */
void syncer_sync(struct syncer *syncer, struct sink *sink, enum file_kind kind, uint32_t index);

/* Takes the sink over, and sends the message with its hash and size. Waits if it is far behind. */
void syncer_close(struct syncer *syncer, struct sink *sink, const struct recorder_message *message);

bool syncer_is_idle(struct syncer *syncer);

/* Until it is idle. Keeps a heartbeat going for as long as jobs get done. */
void syncer_wait(struct syncer *syncer, _Atomic int64_t *heartbeat);
