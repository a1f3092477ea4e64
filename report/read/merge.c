#include "report/read/merge.h"

#include <pcap/pcap.h>

#include "capture/pcapng_numbers.h"
#include "core/clock.h"
#include "core/mem.h"
#include "report/read/key_log.h"

#define SNAPLEN 262144
#define FILE_HEADER 24
#define FRAME_HEADER 16
#define SECRETS_TLS_KEY_LOG 0x544c534b

struct merge {
	FILE *out;
	pcap_t *pcap;
	pcap_dumper_t *dumper;
	uint8_t bytes[SNAPLEN];
};

uint64_t merge_size(uint64_t frames, uint64_t bytes)
{
	return FILE_HEADER + FRAME_HEADER * frames + bytes;
}

static void begin(struct merge *m, int link)
{
	m->pcap = mem_must(pcap_open_dead(link, SNAPLEN));
	m->dumper = pcap_dump_fopen(m->pcap, m->out);
}

/* Into m->bytes. Returns its length. */
static size_t repair(struct merge *m, const struct captured *frame)
{
	struct captured copy = *frame;
	const size_t len = frame->bytes.left < SNAPLEN ? frame->bytes.left : SNAPLEN;

	cursor_copy(&copy.bytes, m->bytes, len);
	copy.bytes = cursor_of(m->bytes, len);
	packet_repair(m->bytes, &copy, false);
	return len;
}

static void on_frame(void *context, const struct captured *frame)
{
	struct merge *m = context;
	const size_t len = repair(m, frame);
	const struct pcap_pkthdr header = { { frame->mark.time / SECOND,
					      frame->mark.time % SECOND / 1000 },
					    (uint32_t)len,
					    frame->length };

	if (!m->pcap)
		begin(m, frame->link);
	if (m->dumper)
		pcap_dump((u_char *)m->dumper, &header, m->bytes);
}

int merge_write(const struct input_reader *input, FILE *out, struct names *damage, struct err *e)
{
	scoped_free struct merge *m = mem_zeroed(1, sizeof(*m));

	m->out = out;

	const int result = frames_each(input, on_frame, m, damage, e);

	if (!m->pcap && result == 0)
		begin(m, DLT_EN10MB);
	if (m->pcap)
		pcap_close(m->pcap);
	return result == 0 && !m->dumper ? err_set(e, 0, "cannot write the capture") : result;
}

/* libpcap writes no pcapng. Whoever closes the stream checks it for errors. */
static void write_block(FILE *out, uint32_t type, struct cursor head, struct cursor body)
{
	const size_t padding = (4 - body.left % 4) % 4;
	const uint32_t len = (uint32_t)(3 * sizeof(len) + head.left + body.left + padding);

	(void)fwrite(&type, sizeof(type), 1, out);
	(void)fwrite(&len, sizeof(len), 1, out);
	(void)fwrite(head.at, 1, head.left, out);
	(void)fwrite(body.at, 1, body.left, out);
	(void)fwrite("\0\0\0", 1, padding, out);
	(void)fwrite(&len, sizeof(len), 1, out);
}

static void write_keys(void *out, const struct buffer *lines)
{
	const uint32_t head[] = { SECRETS_TLS_KEY_LOG, (uint32_t)lines->len };

	write_block(out, BLOCK_SECRETS, cursor_of(head, sizeof(head)),
		    cursor_of(lines->data, lines->len));
}

static void write_packet(void *context, const struct captured *frame)
{
	struct merge *m = context;
	const size_t len = repair(m, frame);
	const uint64_t microseconds = (uint64_t)frame->mark.time / 1000;
	const uint32_t head[] = { 0, (uint32_t)(microseconds >> 32), (uint32_t)microseconds,
				  (uint32_t)len, frame->length };

	write_block(m->out, BLOCK_PACKET, cursor_of(head, sizeof(head)), cursor_of(m->bytes, len));
}

int merge_write_with_keys(const struct input_reader *input, FILE *out, struct names *damage,
			  struct err *e)
{
	static const struct {
		uint32_t magic;
		uint16_t version[2];
		int64_t unknown_length;
	} section = { BYTE_ORDER_MAGIC, { 1, 0 }, -1 };
	static const struct {
		uint16_t link;
		uint16_t reserved;
		uint32_t snaplen;
	} interface = { DLT_EN10MB, 0, SNAPLEN };
	scoped_free struct merge *m = mem_zeroed(1, sizeof(*m));

	m->out = out;
	write_block(out, BLOCK_SECTION, cursor_of(&section, sizeof(section)), cursor_of("", 0));
	write_block(out, BLOCK_INTERFACE, cursor_of(&interface, sizeof(interface)),
		    cursor_of("", 0));
	if (key_log_each(input, write_keys, out, e) < 0)
		return -1;
	return frames_each(input, write_packet, m, damage, e);
}
