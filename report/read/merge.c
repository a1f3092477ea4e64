#include "report/read/merge.h"

#include <pcap/pcap.h>

#include "core/clock.h"
#include "core/mem.h"

#define SNAPLEN 262144
#define FILE_HEADER 24
#define FRAME_HEADER 16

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

static void on_frame(void *context, const struct captured *frame)
{
	struct merge *m = context;
	struct captured copy = *frame;
	const size_t len = frame->bytes.left < SNAPLEN ? frame->bytes.left : SNAPLEN;
	const struct pcap_pkthdr header = { { frame->mark.time / SECOND,
					      frame->mark.time % SECOND / 1000 },
					    (uint32_t)len,
					    frame->length };

	if (!m->pcap)
		begin(m, frame->link);
	cursor_copy(&copy.bytes, m->bytes, len);
	copy.bytes = cursor_of(m->bytes, len);
	packet_repair(m->bytes, &copy, false);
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
