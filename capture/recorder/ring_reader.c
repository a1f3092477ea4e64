#include "capture/recorder/ring_reader.h"

#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <sys/mman.h>

#include "capture/pcapng.h"
#include "core/clock.h"

#define BLOCKS_PER_TURN 8
#define PREFETCH_DISTANCE 2048
#define BLOCK_INDEX_MASK ((UINT64_C(1) << POSITION_BLOCK_BITS) - 1)

/* So a block's records never need more room than the block itself. */
_Static_assert(sizeof(struct tpacket3_hdr) + sizeof(struct sockaddr_ll) >= PCAPNG_PACKET_OVERHEAD,
	       "a record outgrows its ring slot");
_Static_assert(sizeof(struct tpacket3_hdr) % TPACKET_ALIGNMENT == 0,
	       "the address follows directly");

static struct tpacket_hdr_v1 *block_at(const struct ring_reader *reader, uint32_t index)
{
	struct tpacket_block_desc *block =
		(void *)(reader->map + (size_t)(index % reader->blocks) * RING_BLOCK_SIZE);

	return &block->hdr.bh1;
}

static uint32_t next_block(const struct ring_reader *reader)
{
	return (uint32_t)(reader->nic->position & BLOCK_INDEX_MASK);
}

static bool is_ours(const struct tpacket_hdr_v1 *block)
{
	return __atomic_load_n(&block->block_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER;
}

static void release(struct tpacket_hdr_v1 *block)
{
	/* A stale count would read as frames on their way. */
	block->num_pkts = 0;
	__atomic_store_n(&block->block_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
}

int ring_reader_open(struct ring_reader *reader, int socket, struct shared_counters *shared,
		     uint32_t index, struct err *e)
{
	const uint32_t blocks = (uint32_t)(shared->limits.ring_size / RING_BLOCK_SIZE);
	void *map = mmap(NULL, (size_t)blocks * RING_BLOCK_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
			 socket, 0);

	if (map == MAP_FAILED)
		return err_set(e, errno, "cannot map the ring");
	*reader = (struct ring_reader){ .map = map,
					.blocks = blocks,
					.index = index,
					.snaplen = shared->limits.snaplen,
					.nic = &shared->nics[index] };
	struct tpacket_hdr_v1 *previous = block_at(reader, next_block(reader) + blocks - 1);

	/* A recorder died between counting a block and releasing it. */
	if (is_ours(previous) && previous->seq_num < block_at(reader, next_block(reader))->seq_num)
		release(previous);
	return 0;
}

static struct frame frame_of(const struct tpacket3_hdr *slot, const struct nic_spec *spec,
			     enum link_role role)
{
	const struct sockaddr_ll *origin = (const void *)(slot + 1);
	const bool outgoing = origin->sll_pkttype == PACKET_OUTGOING;
	struct frame frame = {
		.bytes = (const uint8_t *)slot + slot->tp_mac,
		.captured = slot->tp_snaplen,
		.length = slot->tp_len,
		.time = slot->tp_sec * SECOND + slot->tp_nsec,
		.tagged = slot->tp_status & TP_STATUS_VLAN_VALID,
		.tag_protocol = slot->tp_status & TP_STATUS_VLAN_TPID_VALID ? slot->hv1.tp_vlan_tpid
									    : ETH_P_8021Q,
		.tag = (uint16_t)slot->hv1.tp_vlan_tci,
	};
	const bool from_guest = role == LINK_ROLE_SHARED ? frame_has_source(&frame, &spec->mac)
							 : outgoing == (role == LINK_ROLE_REVERSED);

	frame.direction = from_guest ? FROM_GUEST : TO_GUEST;
	return frame;
}

static void copy_block(const struct ring_reader *reader, const struct tpacket_hdr_v1 *block)
{
	const uint8_t *at = (const uint8_t *)block - offsetof(struct tpacket_block_desc, hdr) +
			    block->offset_to_first_pkt;
	const struct nic_spec *spec = &reader->nic->spec;
	const enum link_role role = reader->nic->role;
	struct chunk *chunk = reader->chunk;
	uint64_t foreign = 0;
	uint64_t truncated = 0;

	for (uint32_t i = 0; i < block->num_pkts; i++) {
		/* Each slot says where the next is, so the processor cannot look ahead. */
		__builtin_prefetch(at + PREFETCH_DISTANCE);
		const struct tpacket3_hdr *slot = (const void *)at;
		const struct frame frame = frame_of(slot, spec, role);

		chunk->len += pcapng_packet(chunk->data + chunk->len, &frame, reader->snaplen);
		foreign += spec->has_mac && frame.direction == FROM_GUEST &&
			   !frame_has_source(&frame, &spec->mac);
		truncated += frame.captured < frame.length && frame.captured < reader->snaplen;
		at += slot->tp_next_offset;
	}
	reader->nic->foreign += foreign;
	reader->nic->truncated += truncated;
}

enum ring_state ring_reader_drain(struct ring_reader *reader, struct queue *queue)
{
	for (int turn = 0; turn < BLOCKS_PER_TURN; turn++) {
		const uint32_t index = next_block(reader);
		struct tpacket_hdr_v1 *block = block_at(reader, index);

		if (!is_ours(block))
			return RING_EMPTY;
		if (!reader->chunk &&
		    !(reader->chunk = queue_borrow(queue, CHUNK_PACKETS, reader->index)))
			return is_ours(block_at(reader, index + reader->blocks * 3 / 4 - 1))
				       ? RING_FULL
				       : RING_BLOCKED;
		copy_block(reader, block);
		const uint64_t taken =
			(reader->nic->position >> POSITION_BLOCK_BITS) + block->num_pkts;

		/* Counted before it is written, so a crash loses frames and repeats none. */
		reader->nic->position = taken << POSITION_BLOCK_BITS | (index + 1) % reader->blocks;
		release(block);
		reader->owed -= reader->owed > 0;
		if (reader->chunk->len > CHUNK_SIZE - RING_BLOCK_SIZE)
			queue_submit(queue, &reader->chunk);
	}
	return RING_MORE;
}

void ring_reader_mark(struct ring_reader *reader)
{
	const uint32_t first = next_block(reader);

	for (reader->owed = 0; reader->owed < reader->blocks; reader->owed++) {
		const struct tpacket_hdr_v1 *block = block_at(reader, first + reader->owed);

		if (!is_ours(block) && __atomic_load_n(&block->num_pkts, __ATOMIC_ACQUIRE) == 0)
			break;
	}
}
