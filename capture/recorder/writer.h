/* The recorder's second thread. It compresses, hashes and writes, and enforces caps and floor. */
#pragma once

#include "capture/recorder/earlier_answers.h"
#include "capture/recorder/queue.h"
#include "capture/recorder/segment.h"
#include "capture/recorder/serial_log.h"

struct writer {
	struct shared_counters *shared;
	struct queue *queue;
	int channel; /* notes out, answers in */
	uint32_t nic_count;
	uint32_t port_count;
	struct segment segments[SPEC_NICS_MAX];
	struct earlier_answers answers[SPEC_NICS_MAX];
	struct serial_log logs[SPEC_PORTS_MAX];
	bool packets_capped;
	bool serial_capped;
	bool rollover_asked;
	enum discard trouble; /* with the disk */
	int64_t retry_at;
	int64_t synced_at;
};

/* Returns after COMMAND_FINISH. */
void writer_run(struct writer *writer);
