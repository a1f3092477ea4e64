/*
 * One capture file: pcapng inside a single zstd frame.
 *
 * Wireshark 4.0 misreads a file of several zstd frames, so a flush cannot end the frame. Instead
 * each flush is followed by an empty last block, which the next flush overwrites. The file on disk
 * is therefore whole after every flush, also while it is live and after a kill.
 */
#pragma once

#include <zstd.h>

#include "capture/protocol.h"
#include "evidence/sink.h"

#define SEGMENT_END_SIZE 3
extern const uint8_t segment_end[SEGMENT_END_SIZE];

#define SEGMENT_BLOCK_MAX ((size_t)128 * 1024)
#define SEGMENT_BLOCK_HEADER_SIZE 3

/* Writes the header of a zstd block that holds size bytes as they are. */
void segment_raw_header(uint8_t header[SEGMENT_BLOCK_HEADER_SIZE], size_t size);

/* The most that one segment_append takes. */
#define SEGMENT_APPEND_MAX ((size_t)512 * 1024)

struct segment {
	struct sink sink;
	ZSTD_CCtx *zstd; /* kept from one segment to the next */
	struct nic_counters *nic;
	bool broken;
	/*
	 * The rest is stored as it is, which costs nearly nothing. There is no way back, since the
	 * compressor has not seen those bytes and would point into them.
	 */
	bool raw;
	uint64_t incompressible_bytes; /* in a row, that compression did little for */
	uint64_t plain_bytes;
	uint64_t frames[DIRECTIONS];
	int64_t opened_steady;
	int64_t opened_wall;
	uint64_t drops_before;
	uint64_t discarded_before;
};

/*
 * These return -1 with errno set. After a failed open or append the file still ends on a whole
 * record, and must be closed: the compressor has moved on without it.
 */
must_check int segment_open(struct segment *segment, int fd, struct nic_counters *nic,
			    const struct limits *limits);
must_check int segment_open_allocated(struct segment *segment, int fd, struct nic_counters *nic,
				      const struct limits *limits);
must_check int segment_append(struct segment *segment, const uint8_t *blocks, size_t len,
			      const uint64_t frames[DIRECTIONS]);
/* Stops compressing and hashing until the next segment: keeping a frame matters more than its size.
 */
void segment_speed_up(struct segment *segment);

/* Writes the last block, and gives the frames. Its sink must then be closed. */
void segment_end_file(struct segment *segment, struct file_summary *summary);
