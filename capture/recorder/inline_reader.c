#include "capture/recorder/inline_reader.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/bpf.h>
#include <sys/mman.h>
#include <unistd.h>

#include "capture/pcapng.h"
#include "core/clock.h"

#define RECORD_ALIGNMENT 8U
#define PREFETCH_DISTANCE 2048

int inline_reader_map_state(struct inline_reader *reader, int fd, struct err *e)
{
	void *state = mmap(NULL, sizeof(*reader->state), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (state == MAP_FAILED)
		return err_set(e, errno, "cannot map the recording program's state");
	reader->state = state;
	return 0;
}

/* Moves position past the next record, and returns that; NULL if none is ready before end. */
static const struct inline_record *next_record(const struct inline_reader *reader,
					       uint64_t *position, uint64_t end)
{
	while (*position < end) {
		/* The ring is mapped twice in a row, so a record never wraps. */
		const uint8_t *at = reader->data + (*position & (reader->size - 1));
		const uint32_t head =
			__atomic_load_n((const uint32_t *)(const void *)at, __ATOMIC_ACQUIRE);
		const uint32_t len = head & ~(uint32_t)BPF_RINGBUF_DISCARD_BIT;

		if (head & BPF_RINGBUF_BUSY_BIT)
			break;
		__builtin_prefetch(at + PREFETCH_DISTANCE);
		*position += BPF_RINGBUF_HDR_SZ +
			     ((len + RECORD_ALIGNMENT - 1) & ~(RECORD_ALIGNMENT - 1));
		if (!(head & BPF_RINGBUF_DISCARD_BIT))
			return (const void *)(at + BPF_RINGBUF_HDR_SZ);
	}
	return NULL;
}

static struct frame frame_of(const struct inline_record *record, int64_t tai_offset)
{
	return (struct frame){ .bytes = record->bytes,
			       .captured = record->captured,
			       .length = record->length,
			       .time = record->time - tai_offset,
			       .direction = record->direction == FROM_GUEST ? FROM_GUEST : TO_GUEST,
			       .tagged = record->tag_protocol != 0,
			       .tag_protocol = ntohs(record->tag_protocol),
			       .tag = record->tag };
}

static bool is_foreign(const struct inline_reader *reader, const struct frame *frame)
{
	const struct nic_spec *spec = &reader->nic->spec;

	return spec->has_mac && frame->direction == FROM_GUEST &&
	       !frame_has_source(frame, &spec->mac);
}

/* The mark comes first: a recorder that dies in between leaves the next one only more room. */
static void release_to(struct inline_reader *reader, struct ring_mark mark, uint64_t foreign)
{
	const uint32_t other = !reader->nic->released_index;

	reader->released = reader->nic->released[other] = mark;
	reader->nic->released_index = other;
	reader->nic->foreign += foreign;
	*reader->consumer = mark.position;
}

/* Releases frames until it has reached either count. */
static void release_up_to(struct inline_reader *reader, uint64_t frames, uint64_t bytes)
{
	const uint64_t end = *reader->producer;
	struct ring_mark mark = reader->released;
	uint64_t foreign = 0;

	while (mark.frames < frames && mark.bytes < bytes) {
		const struct inline_record *record = next_record(reader, &mark.position, end);

		if (!record)
			break;
		const struct frame frame = frame_of(record, 0);

		mark.frames++;
		mark.bytes += pcapng_packet_size(&frame, reader->snaplen);
		foreign += is_foreign(reader, &frame);
	}
	release_to(reader, mark, foreign);
}

int inline_reader_open(struct inline_reader *reader, int ring, struct shared_counters *shared,
		       uint32_t index, struct err *e)
{
	const size_t page = (size_t)getpagesize();
	const uint64_t size = shared->limits.ring_size;
	void *consumer = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, ring, 0);
	void *producer = mmap(NULL, page + 2 * size, PROT_READ, MAP_SHARED, ring, (off_t)page);
	struct nic_counters *nic = &shared->nics[index];

	if (consumer == MAP_FAILED || producer == MAP_FAILED)
		return err_set(e, errno, "cannot map the ring");
	*reader = (struct inline_reader){ .state = reader->state,
					  .consumer = consumer,
					  .producer = producer,
					  .data = (const uint8_t *)producer + page,
					  .size = size,
					  .snaplen = shared->limits.snaplen,
					  .nic = nic,
					  .released = nic_released(nic) };
	release_up_to(reader, nic->accounted, UINT64_MAX);
	return 0;
}

/* TAI is ahead of UTC by whole seconds. */
static int64_t read_tai_offset(void)
{
	struct timespec tai = { 0 };

	clock_gettime(CLOCK_TAI, &tai);
	return (clock_of(tai) - clock_wall() + SECOND / 2) / SECOND * SECOND;
}

bool inline_reader_read(struct inline_reader *reader, struct chunk *chunk)
{
	const uint64_t end = *reader->producer;
	const int64_t tai_offset = read_tai_offset();
	struct ring_mark mark = reader->released;
	uint64_t foreign = 0;
	size_t len = 0;

	for (uint64_t position = mark.position;; mark.position = position) {
		const struct inline_record *record = next_record(reader, &position, end);

		if (!record) {
			mark.position = position;
			break;
		}
		if (len + record->captured + PCAPNG_PACKET_OVERHEAD > CHUNK_SIZE)
			break;
		const struct frame frame = frame_of(record, tai_offset);

		len += pcapng_packet(chunk->data + len, &frame, reader->snaplen);
		foreign += is_foreign(reader, &frame);
		mark.frames++;
	}
	mark.bytes += len;
	chunk->len = len;
	chunk->urgent = end - mark.position >= reader->size / 2;
	reader->read = mark;
	reader->foreign = foreign;
	return mark.position < end;
}

void inline_reader_release(struct inline_reader *reader, size_t len)
{
	const uint64_t bytes = reader->released.bytes + len;

	if (bytes == reader->read.bytes)
		release_to(reader, reader->read, reader->foreign);
	else
		release_up_to(reader, UINT64_MAX, bytes);
	reader->foreign = 0;
}

uint64_t inline_reader_admitted(const struct inline_reader *reader)
{
	return __atomic_load_n(&reader->state->admitted_bytes, __ATOMIC_SEQ_CST);
}

uint64_t inline_reader_pending(const struct inline_reader *reader)
{
	return inline_reader_admitted(reader) - reader->released.bytes;
}

void inline_reader_limit(const struct inline_reader *reader, uint64_t limit)
{
	__atomic_store_n(&reader->state->limit, limit, __ATOMIC_SEQ_CST);
}

void inline_reader_close_ring(const struct inline_reader *reader)
{
	__atomic_store_n(&reader->state->closed, true, __ATOMIC_SEQ_CST);
}

void inline_reader_wake_after(const struct inline_reader *reader, uint64_t bytes)
{
	reader->state->wake_shift = (uint32_t)__builtin_ctzll(bytes);
}

uint32_t inline_reader_refused(const struct inline_reader *reader, bool forget)
{
	uint32_t *refused = &reader->state->refused_bytes;

	return forget ? __atomic_exchange_n(refused, 0, __ATOMIC_RELAXED)
		      : __atomic_load_n(refused, __ATOMIC_RELAXED);
}
