/*
 * What the supervisor and its recorder share: counters in shared memory, which outlives
 * a recorder that crashes, and fixed-size messages. The recorder never names a path, and the
 * supervisor checks every index that it is sent.
 */
#pragma once

#include <stdatomic.h>

#include "capture/inline_ring.h"
#include "core/config/spec.h"
#include "core/digest.h"
#include "evidence/disk_room.h"

#define RECORDER_VERB "__recorder"
/* Is given a segment, and sends one struct file_summary. */
#define SALVAGE_VERB "__salvage"

/* Each of the recorder's threads has one. It is given the shared counters, and a lock to hold. */
enum recorder_channel {
	CHANNEL_COMMANDS,
	CHANNEL_FILES,
	RECORDER_CHANNELS,
};

/* Holds a 64 KiB offload frame with room to spare. */
#define RING_BLOCK_SIZE 262144U

/* Where the link stands relative to the guest, which decides a frame's direction. */
enum link_role {
	LINK_ROLE_PORT,     /* tap, veth: what the link receives comes from the guest */
	LINK_ROLE_REVERSED, /* macvtap: what the link sends comes from the guest */
	LINK_ROLE_SHARED,   /* bridge: only the source MAC tells */
};

enum discard {
	DISCARD_NONE,
	DISCARD_CAP,
	DISCARD_LOW_SPACE,
	DISCARD_DISK_SHARE,
	DISCARD_DISK_FULL,
	DISCARD_WRITE_ERROR,
	DISCARD_BACKLOG,
	DISCARDS,
};

/* How many full segments may wait for their hash and their sync, beside the open ones. */
#define SEGMENTS_UNFINISHED_MAX 16

#define POSITION_BLOCK_BITS 16

/* A place in an in-line ring, and what lies before it. */
struct ring_mark {
	uint64_t position;
	uint64_t frames;
	uint64_t bytes; /* as the program counts them */
};

struct nic_counters {
	/* Written by the supervisor. */
	struct nic_spec spec;
	_Atomic enum link_role role;
	_Atomic uint64_t ring_drops;
	_Atomic uint64_t accounted; /* after a crash: the frames that are written, or known lost */
	/* Written by the recorder. In line, two marks take turns, so that no crash tears one. */
	struct ring_mark released[2];
	_Atomic uint32_t released_index;
	_Atomic bool spare_in_use; /* until the supervisor has made it a segment */
	/* Frames taken, above the next block's index: one word, so that no crash parts them. */
	_Atomic uint64_t position;
	_Atomic uint64_t foreign;
	_Atomic uint64_t truncated;
	_Atomic uint64_t discarded[DISCARDS];
	/* In unfinished segments. The supervisor takes off those of each that is finished. */
	_Atomic uint64_t in_open_segment[DIRECTIONS];
};

static inline struct ring_mark nic_released(const struct nic_counters *nic)
{
	return nic->released[nic->released_index != 0];
}

struct serial_counters {
	_Atomic uint64_t taken;
	_Atomic uint64_t discarded[DISCARDS];
};

struct limits {
	uint32_t snaplen;
	uint64_t ring_size;
	uint64_t segment_size;
	int64_t segment_time;
	uint64_t max_packets;
	uint64_t max_serial;
	struct disk_limits disk;
	uint64_t rollover_size;
	bool discards; /* on_full = continue */
	/* How long frames may go on passing once the supervisor has died. */
	int64_t open_after_death;
	char filter[SPEC_FILTER_MAX];
};

static inline uint32_t snaplen_of(const struct spec *spec)
{
	return spec->snaplen ? (uint32_t)spec->snaplen : PCAPNG_FRAME_MAX;
}

struct shared_counters {
	struct limits limits;
	struct nic_counters nics[SPEC_NICS_MAX];
	struct serial_counters ports[SPEC_PORTS_MAX];
	/* Before compression, in the open bundle. */
	_Atomic uint64_t packet_bytes;
	_Atomic uint64_t serial_bytes;
	/* The guest holds their sum. The supervisor writes the second, which may wrap. */
	_Atomic uint64_t disk_written;
	_Atomic uint64_t disk_otherwise;
	_Atomic uint64_t disk_pool; /* also the supervisor's */
	/* Steady times at which each thread last went round its loop. */
	_Atomic int64_t drain_heartbeat;
	_Atomic int64_t writer_heartbeat;
	/* The writer is so far behind that some ring has little or no room left. */
	_Atomic bool ring_full;
	_Atomic bool writer_asks; /* it waits for the supervisor, and not for the disk */
	/* Why evidence is being thrown away right now. */
	_Atomic enum discard refusing;
};

enum source_kind {
	SOURCE_NONE,
	SOURCE_SOCKET,
	SOURCE_PTY,
	SOURCE_FIFO,
	SOURCE_FILE,
};

/* Supervisor to recorder. */
enum command_type {
	COMMAND_ADD_STATE, /* with the struct inline_state of the NIC that comes next */
	COMMAND_ADD_NIC,   /* with the packet socket, or the in-line ring */
	COMMAND_ADD_PORT,
	COMMAND_SOURCE, /* with the descriptor to read a port from */
	COMMAND_VIEW,   /* with a socket for struct view_message */
	COMMAND_ARM,    /* answered by MESSAGE_ARMED once all before it is in place */
	COMMAND_CUT,    /* write out all that has come so far, close every file, send MESSAGE_CUT */
	COMMAND_FINISH, /* the same, then MESSAGE_FINISHED and exit */
};

struct recorder_command {
	enum command_type type;
	uint32_t index;
	enum source_kind source;
	uint32_t generation; /* tells a port's sources apart */
	bool backlog;        /* a view starts with the latest output */
};

enum file_kind {
	FILE_SEGMENT,
	FILE_SERIAL_LOG,
	FILE_SERIAL_TIMING,
	FILE_EARLIER, /* a NIC's answers from before a rollover */
	FILE_SPARE,   /* see recorder/inline_limits.h; once closed, it is the NIC's next segment */
};

/* Recorder to supervisor. */
enum message_type {
	MESSAGE_ARMED,
	MESSAGE_OPEN, /* answered by an errno value, with the file if it is 0 */
	MESSAGE_CLOSED,
	MESSAGE_SYNC_FAILED,
	MESSAGE_ROLLOVER_DUE,
	MESSAGE_CUT, /* answered by 0 once the next bundle is open, or EAGAIN to stay in this */
	MESSAGE_FINISHED,
	MESSAGE_SOURCE_CLOSED,
	MESSAGE_SOURCE_CUT, /* a followed file was truncated */
};

/* A finished file. Only segments have frames. */
struct file_summary {
	struct digest digest;
	uint64_t bytes;
	uint64_t frames[DIRECTIONS];
};

struct recorder_message {
	enum message_type type;
	enum file_kind kind;
	uint32_t index;
	uint32_t generation;
	int32_t error;
	struct file_summary file;
};

#define VIEW_BYTES_MAX 4096

struct view_message {
	uint64_t skipped; /* bytes that the viewer was too slow for; they are still recorded */
	uint8_t bytes[VIEW_BYTES_MAX];
};
