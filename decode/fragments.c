#include "decode/fragments.h"

#include "core/clock.h"

#define DATAGRAM_MAX 65535U
#define LIFETIME (60 * SECOND)

/* Without padding. */
struct datagram_key {
	struct ip from;
	struct ip to;
	uint32_t id;
	uint32_t protocol;
	uint32_t side;
};

void fragments_forget(struct fragments *f, struct datagram *d)
{
	f->never_whole += datagram_is_whole(d) ? 0 : d->counted;
	f->bytes -= d->charged;
	reassembly_free(&d->reassembly);
	buffer_free(&d->bytes);
	map_remove(&f->datagrams, d);
}

static void on_bytes(void *context, struct cursor bytes)
{
	buffer_add(context, bytes.at, bytes.left);
}

static void make_room(struct fragments *f, int64_t now)
{
	for (struct datagram *d; (d = map_first(&f->datagrams)) &&
				 (f->bytes > FRAGMENTS_BYTES_MAX || now - d->began > LIFETIME);) {
		f->given_up += f->bytes > FRAGMENTS_BYTES_MAX;
		fragments_forget(f, d);
	}
}

struct datagram *fragments_add(struct fragments *f, const struct captured *frame,
			       const struct packet *p)
{
	const struct datagram_key key = { p->from, p->to, p->fragment_id,
					  p->from.family == IP_V4 ? p->protocol : 0, frame->side };
	const size_t end = p->fragment_offset + p->transport.left;
	bool fresh;

	f->datagrams.value_size = sizeof(struct datagram);
	make_room(f, frame->mark.time);

	struct datagram *d = map_add(&f->datagrams, &key, sizeof(key), &fresh);

	if (fresh)
		d->began = frame->mark.time;
	if (!p->fragment_offset && !d->has_first) {
		d->has_first = true;
		d->first = *p;
		d->protocol = p->fragment_protocol;
	}
	if (!p->more_fragments && !p->missing)
		d->size = (uint32_t)end;
	if (end <= DATAGRAM_MAX &&
	    !reassembly_add(&d->reassembly, p->fragment_offset, p->transport, on_bytes, &d->bytes))
		f->given_up++;
	f->bytes -= d->charged;
	d->charged = sizeof(*d) + sizeof(key) + d->reassembly.bytes + d->bytes.room;
	f->bytes += d->charged;
	return d;
}

void fragments_free(struct fragments *f)
{
	while (f->datagrams.count)
		fragments_forget(f, map_first(&f->datagrams));
}
