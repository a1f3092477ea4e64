/*
 * What the supervisor and its recorder share: a board of counters in shared memory, which outlives
 * a recorder that crashes, and fixed-size messages. The recorder never names a path, and the
 * supervisor checks every index that it is sent.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "core/config/spec.h"
#include "core/digest.h"

enum direction {
	FROM_GUEST,
	TO_GUEST,
	DIRECTIONS,
};

/* Where the link stands relative to the guest, which decides a frame's direction. */
enum vantage {
	VANTAGE_PORT,     /* tap, veth: what the link receives comes from the guest */
	VANTAGE_REVERSED, /* macvtap: what the link sends comes from the guest */
	VANTAGE_SHARED,   /* bridge: only the source MAC tells */
};

enum discard {
	DISCARD_NONE,
	DISCARD_CAP,
	DISCARD_LOW_SPACE,
	DISCARD_DISK_FULL,
	DISCARD_WRITE_ERROR,
	DISCARD_BACKLOG,
	DISCARDS,
};

#define POSITION_BLOCK_BITS 16

struct board_nic {
	/* Written by the supervisor. */
	struct nic_spec spec;
	_Atomic enum vantage vantage;
	_Atomic uint64_t ring_drops;
	/*
	 * Frames taken from the ring, above the next block's index: one word, so no crash parts
	 * them.
	 */
	_Atomic uint64_t position;
	_Atomic uint64_t foreign;
	_Atomic uint64_t truncated;
	_Atomic uint64_t discarded[DISCARDS];
	_Atomic uint64_t in_open_segment[DIRECTIONS];
};

struct board_port {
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
	uint64_t min_free;
	uint64_t rollover_size;
	char filter[SPEC_FILTER_MAX];
};

struct board {
	struct limits limits;
	struct board_nic nics[SPEC_NICS_MAX];
	struct board_port ports[SPEC_PORTS_MAX];
	/* Before compression, in the open bundle. */
	_Atomic uint64_t packet_bytes;
	_Atomic uint64_t serial_bytes;
	/* Steady times at which each thread last went round its loop. */
	_Atomic int64_t drain_beat;
	_Atomic int64_t writer_beat;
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
enum order_type {
	ORDER_ADD_NIC, /* with the packet socket */
	ORDER_ADD_PORT,
	ORDER_SOURCE, /* with the descriptor to read a port from */
	ORDER_VIEW,   /* with a socket for struct view_message */
	ORDER_ARM,    /* answered by NOTE_ARMED once all before it is in place */
	ORDER_CUT,    /* write out all that has come so far, close every file, send NOTE_CUT */
	ORDER_FINISH, /* the same, then NOTE_FINISHED and exit */
};

struct order {
	enum order_type type;
	uint32_t index;
	enum source_kind source;
	uint32_t generation; /* tells a port's sources apart */
	bool backlog;        /* a view starts with the latest output */
};

enum file_kind {
	FILE_SEGMENT,
	FILE_SERIAL_LOG,
	FILE_SERIAL_TIMING,
};

/* Recorder to supervisor. */
enum note_type {
	NOTE_ARMED,
	NOTE_OPEN, /* answered by an errno value, with the file if it is 0 */
	NOTE_CLOSED,
	NOTE_SYNC_FAILED,
	NOTE_ROLLOVER_DUE,
	NOTE_CUT, /* answered by 0 once the next bundle is open */
	NOTE_FINISHED,
	NOTE_SOURCE_CLOSED,
	NOTE_SOURCE_CUT, /* a followed file was truncated */
};

/* A finished file. Only segments have frames. */
struct file_summary {
	struct digest digest;
	uint64_t bytes;
	uint64_t frames[DIRECTIONS];
};

struct note {
	enum note_type type;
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
