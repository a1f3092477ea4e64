#include "capture/pcapng.h"

#include <string.h>

#include "capture/pcapng_numbers.h"
#include "core/version.h"

enum option_code {
	OPTION_END = 0,
	SHB_APPLICATION = 4,
	IF_NAME = 2,
	IF_MAC = 6,
	IF_RESOLUTION = 9,
	IF_FILTER = 11,
	ISB_START = 2,
	ISB_END = 3,
	ISB_RECEIVED = 4,
	ISB_DROPPED = 5,
	ISB_OS_DROPPED = 7,
	ISB_DELIVERED = 8,
};

enum {
	LINK_ETHERNET = 1,
	MAC_PAIR_SIZE = 12,
	FLAGS_FROM_END = 12,
	KEPT_AT = 20,
	FRAME_AT = 28,
};

static uint8_t *put(uint8_t *at, const void *data, size_t len)
{
	memcpy(at, data, len);
	return at + len;
}

static uint8_t *put16(uint8_t *at, uint16_t value)
{
	return put(at, &value, sizeof(value));
}

static uint8_t *put32(uint8_t *at, uint32_t value)
{
	return put(at, &value, sizeof(value));
}

static uint8_t *put_time(uint8_t *at, int64_t time)
{
	return put32(put32(at, (uint32_t)((uint64_t)time >> 32)), (uint32_t)time);
}

/* Always writes four zeros; what follows overwrites the spare ones. */
static uint8_t *pad(uint8_t *at, size_t len)
{
	put32(at, 0);
	return at + (4 - len % 4) % 4;
}

static uint8_t *put_option(uint8_t *at, enum option_code code, const void *value, size_t len)
{
	return pad(put(put16(put16(at, (uint16_t)code), (uint16_t)len), value, len), len);
}

static uint8_t *put_time_option(uint8_t *at, enum option_code code, int64_t time)
{
	return put_time(put16(put16(at, (uint16_t)code), sizeof(time)), time);
}

static uint8_t *put_count_option(uint8_t *at, enum option_code code, uint64_t count)
{
	return put_option(at, code, &count, sizeof(count));
}

static uint8_t *begin_block(uint8_t *at, enum pcapng_block type)
{
	return put32(put32(at, type), 0);
}

static size_t end_block(uint8_t *start, uint8_t *at)
{
	at = put32(at, OPTION_END);
	const uint32_t len = (uint32_t)(at - start) + 4;

	put32(at, len);
	put32(start + 4, len);
	return len;
}

static size_t section_block(uint8_t *out)
{
	static const char application[] = "tapwitness " TAPWITNESS_VERSION;
	uint8_t *at = put32(begin_block(out, BLOCK_SECTION), BYTE_ORDER_MAGIC);

	at = put16(put16(at, 1), 0);
	at = put32(put32(at, UINT32_MAX), UINT32_MAX); /* the section's length is not stated */
	return end_block(out,
			 put_option(at, SHB_APPLICATION, application, sizeof(application) - 1));
}

static size_t interface_block(uint8_t *out, const struct nic_spec *nic, const struct limits *limits)
{
	static const uint8_t nanoseconds = 9;
	const size_t filter_len = strnlen(limits->filter, sizeof(limits->filter));
	uint8_t *at = put16(put16(begin_block(out, BLOCK_INTERFACE), LINK_ETHERNET), 0);

	at = put32(at, limits->snaplen);
	at = put_option(at, IF_NAME, nic->name, strnlen(nic->name, sizeof(nic->name)));
	at = put_option(at, IF_RESOLUTION, &nanoseconds, sizeof(nanoseconds));
	if (nic->has_mac)
		at = put_option(at, IF_MAC, nic->mac.bytes, sizeof(nic->mac.bytes));
	if (filter_len) {
		uint8_t filter[SPEC_FILTER_MAX + 1] = {
			0
		}; /* a first byte of 0 means libpcap text */

		memcpy(filter + 1, limits->filter, filter_len);
		at = put_option(at, IF_FILTER, filter, filter_len + 1);
	}
	return end_block(out, at);
}

size_t pcapng_header(uint8_t *out, const struct nic_spec *nic, const struct limits *limits)
{
	const size_t len = section_block(out);

	return len + interface_block(out + len, nic, limits);
}

static uint32_t tag_size(const struct frame *frame)
{
	return frame->tagged && frame->captured >= MAC_PAIR_SIZE ? VLAN_TAG_SIZE : 0;
}

static uint32_t kept_size(const struct frame *frame, uint32_t snaplen)
{
	const uint32_t whole = frame->captured + tag_size(frame);

	return whole < snaplen ? whole : snaplen;
}

size_t pcapng_packet_size(const struct frame *frame, uint32_t snaplen)
{
	return PCAPNG_PACKET_BLOCK_MIN + ((kept_size(frame, snaplen) + 3) & ~3U);
}

size_t pcapng_packet(uint8_t *out, const struct frame *frame, uint32_t snaplen)
{
	const uint32_t extra = tag_size(frame);
	const uint32_t kept = kept_size(frame, snaplen);
	const uint32_t flags = frame->direction == FROM_GUEST ? FLAG_INBOUND : FLAG_OUTBOUND;
	uint8_t *at = put_time(put32(begin_block(out, BLOCK_PACKET), 0), frame->time);

	at = put32(put32(at, kept), frame->length + extra);
	if (extra) {
		const uint8_t tag[VLAN_TAG_SIZE] = { (uint8_t)(frame->tag_protocol >> 8),
						     (uint8_t)frame->tag_protocol,
						     (uint8_t)(frame->tag >> 8),
						     (uint8_t)frame->tag };

		put(put(put(at, frame->bytes, MAC_PAIR_SIZE), tag, VLAN_TAG_SIZE),
		    frame->bytes + MAC_PAIR_SIZE, frame->captured - MAC_PAIR_SIZE);
	} else {
		put(at, frame->bytes, kept);
	}
	return end_block(out, put_option(pad(at + kept, kept), EPB_FLAGS, &flags, sizeof(flags)));
}

size_t pcapng_statistics(uint8_t *out, const struct segment_statistics *statistics)
{
	uint8_t *at = put_time(put32(begin_block(out, BLOCK_STATISTICS), 0), statistics->until);
	const uint64_t lost = statistics->ring_drops + statistics->discarded;

	at = put_time_option(at, ISB_START, statistics->from);
	at = put_time_option(at, ISB_END, statistics->until);
	at = put_count_option(at, ISB_RECEIVED, statistics->written + lost);
	at = put_count_option(at, ISB_DROPPED, lost);
	at = put_count_option(at, ISB_OS_DROPPED, statistics->ring_drops);
	return end_block(out, put_count_option(at, ISB_DELIVERED, statistics->written));
}

static uint32_t get32(const uint8_t *at)
{
	uint32_t value;

	memcpy(&value, at, sizeof(value));
	return value;
}

static enum direction direction_of(const uint8_t *block, uint32_t size)
{
	return get32(block + size - FLAGS_FROM_END) == FLAG_INBOUND ? FROM_GUEST : TO_GUEST;
}

struct packet_block pcapng_take_packet(struct cursor *blocks)
{
	const uint8_t *block = blocks->at;
	const uint32_t size = get32(block + 4);

	return (struct packet_block){ cursor_take(blocks, size),
				      cursor_of(block + FRAME_AT, get32(block + KEPT_AT)),
				      direction_of(block, size) };
}

size_t pcapng_whole_blocks(const uint8_t *data, size_t len, uint64_t frames[DIRECTIONS])
{
	size_t done = 0;

	while (len - done >= BLOCK_MIN) {
		const uint8_t *block = data + done;
		const uint32_t type = get32(block);
		const uint32_t size = get32(block + 4);

		if (size < BLOCK_MIN || size % 4 || size > len - done ||
		    get32(block + size - 4) != size)
			break;
		if (type == BLOCK_PACKET && size >= PCAPNG_PACKET_BLOCK_MIN)
			frames[direction_of(block, size)]++;
		else if (type != BLOCK_SECTION && type != BLOCK_INTERFACE &&
			 type != BLOCK_STATISTICS)
			break;
		done += size;
	}
	return done;
}
