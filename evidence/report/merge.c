#include "evidence/report/merge.h"

#include <pcap/pcap.h>

#include "core/checksum.h"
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

uint64_t merge_size(const struct totals *t)
{
	return FILE_HEADER + FRAME_HEADER * (t->frames[SIDE_GUEST] + t->frames[SIDE_NETWORK]) +
	       t->kept_bytes;
}

static void fill_in(uint8_t *field, uint64_t sum, struct cursor covered)
{
	field[0] = field[1] = 0;

	const uint16_t value = checksum_finish(checksum_add(sum, covered.at, covered.left));

	field[0] = (uint8_t)(value >> 8);
	field[1] = (uint8_t)value;
}

/* Only whole packets, and none with a route, whose checksum is for another address. */
static void repair(uint8_t *bytes, const struct captured *frame)
{
	struct packet p;

	packet_parse(frame, &p);
	if (p.kind != PACKET_IP || p.malformed || p.clipped)
		return;
	if (p.from.family == IP_V4)
		fill_in(bytes + (p.network.at - bytes) + 10, 0,
			cursor_of(p.network.at, (size_t)(p.transport.at - p.network.at)));
	if (!p.has_ports || p.is_fragment || p.missing || p.has_route ||
	    p.protocol != p.fragment_protocol)
		return;

	const size_t size = ip_size(p.from.family);
	const uint64_t sum = checksum_add(
		checksum_add(p.protocol + p.transport.left, p.from.bytes, size), p.to.bytes, size);
	uint8_t *field = bytes + (p.transport.at - bytes) + (packet_is_tcp(&p) ? 16 : 6);

	/* In UDP, 0 says that there is none. */
	if (packet_is_udp(&p) &&
	    (!(field[0] | field[1]) || cursor_peek(p.transport, 4, 2) != p.transport.left))
		return;
	fill_in(field, sum, p.transport);
	if (packet_is_udp(&p) && !(field[0] | field[1]))
		field[0] = field[1] = 0xff;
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
	repair(m->bytes, &copy);
	if (m->dumper)
		pcap_dump((u_char *)m->dumper, &header, m->bytes);
}

int merge_write(const struct dossier *dossier, FILE *out, struct names *damage, struct err *e)
{
	scoped_free struct merge *m = mem_zeroed(1, sizeof(*m));

	m->out = out;

	const int result = frames_each(dossier, on_frame, m, damage, e);

	if (!m->pcap && result == 0)
		begin(m, DLT_EN10MB);
	if (m->pcap)
		pcap_close(m->pcap);
	return result == 0 && !m->dumper ? err_set(e, 0, "cannot write the capture") : result;
}
