#include "report/collect/earlier.h"

#include "core/json.h"
#include "core/ports.h"
#include "decode/dns.h"
#include "report/collect/link_watch.h"
#include "report/read/segment_reader.h"
#include "report/tables/naming.h"

static void on_answer(void *tables, enum observation_kind kind,
		      const char *const texts[OBSERVATION_TEXTS])
{
	if (kind == OBSERVATION_ANSWER)
		naming_learn_earlier(tables, texts);
}

static void read_frame(struct tables *tables, const json_t *manifest, const struct captured *frame)
{
	uint64_t errors[DECODE_ERRORS] = { 0 }; /* the earlier bundle's report has them */
	struct packet packet;

	packet_parse(frame, &packet);
	if (frame->side != SIDE_NETWORK || packet.malformed || !packet_is_udp(&packet))
		return;
	if (packet.from_port == PORT_DNS)
		dns_decode(packet.payload, true, &(struct observer){ on_answer, tables, errors });
	else
		link_watch_earlier(&tables->link, manifest, frame->nic, &packet);
}

int earlier_read(const struct input_reader *input, struct tables *tables, struct err *e)
{
	const size_t count = json_array_size(json_object_get(input->manifest, "interfaces"));
	scoped_names struct names damage = { 0 };
	int result = 0;

	for (uint32_t nic = 0; nic < count && nic < READERS_MAX && result == 0; nic++) {
		struct segment_reader reader;

		segment_reader_init_earlier(&reader, input, nic, &damage);
		while ((result = segment_reader_advance(&reader, e)) == 0 && reader.has_frame)
			read_frame(tables, input->manifest, &reader.frame);
		segment_reader_free(&reader);
	}
	return result;
}
