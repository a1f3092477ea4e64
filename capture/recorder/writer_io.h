/* What the parts of the writer thread share: its state, getting files, and filling segments. */
#pragma once

#include "capture/recorder/earlier_answers.h"
#include "capture/recorder/inline_reader.h"
#include "capture/recorder/queue.h"
#include "capture/recorder/segment.h"
#include "capture/recorder/serial_log.h"
#include "capture/recorder/syncer.h"

/* See inline_limits.h. */
struct spare {
	bool is_open;
	int fd;
	uint64_t covers; /* bytes of packet blocks */
	uint64_t tried;  /* the size last asked of the disk */
};

struct writer {
	struct shared_counters *shared;
	struct queue *queue;
	struct syncer syncer;
	int channel; /* notes out, answers in */
	uint32_t nic_count;
	uint32_t port_count;
	struct segment segments[SPEC_NICS_MAX];
	struct inline_reader rings[SPEC_NICS_MAX]; /* the other thread opens them */
	struct spare spares[SPEC_NICS_MAX];
	struct earlier_answers answers[SPEC_NICS_MAX];
	struct serial_log logs[SPEC_PORTS_MAX];
	bool packets_capped;
	bool serial_capped;
	bool out_of_room; /* for the in-line rings */
	bool rollover_asked;
	enum discard trouble; /* with the disk */
	int64_t retry_at;
	int64_t synced_at;
};

/* With the supervisor gone nobody hears; the files are then left for salvage. */
bool writer_tell(const struct writer *writer, const struct recorder_message *message);

/* These two wait for the answer, and return -1 with errno set. */
must_check int writer_ask(const struct writer *writer, const struct recorder_message *message,
			  int *fd);
must_check int writer_ask_for_file(const struct writer *writer, enum file_kind kind,
				   uint32_t index);

/*
 * Without the supervisor no further file can be had. The writer looks for itself, since the other
 * thread may hand over what is in the rings before it has seen that.
 */
bool writer_is_orphaned(const struct writer *writer);

/* Both take the cause from errno, and keep the writer off the disk for a while. */
void writer_note_failure(struct writer *writer);
void writer_note_sync_failure(struct writer *writer, enum file_kind kind, uint32_t index);

struct disk_room writer_disk_room(const struct writer *writer, int fd);

/* Whether len more bytes may go to the disk that holds fd. Sets trouble either way. */
bool writer_has_room(struct writer *writer, int fd, uint64_t len);

/* A rollover by size comes before a cap, but all that is on its way still goes to this bundle. */
uint64_t writer_cap_of(const struct writer *writer, uint64_t cap);

/* Whether the NIC's open segment is its spare file. */
bool writer_fills_spare(const struct writer *writer, uint32_t index);

/* Returns whether it is open now. Both do nothing if they need not. Closing awaits the syncer. */
bool writer_open_segment(struct writer *writer, uint32_t index);
void writer_close_segment(struct writer *writer, uint32_t index);

/* Leaves a full segment to the syncer, and returns whether the next is open. */
bool writer_next_segment(struct writer *writer, uint32_t index);

/*
 * Writes what the caps and the disk have room for, and counts the rest as discarded. Returns the
 * chunk's length, or less if the rest lacks only a file, for want of a supervisor.
 */
size_t writer_write_or_discard(struct writer *writer, const struct chunk *chunk);

/* Writes from an offset on, whatever the caps and the floor say. Returns how far it came. */
size_t writer_write_admitted(struct writer *writer, const struct chunk *chunk, size_t from);
