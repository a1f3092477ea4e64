#include "report/collect/flow_decode.h"

#include <strings.h>

#include "core/mem.h"
#include "core/ports.h"
#include "decode/dns.h"
#include "decode/quic.h"
#include "decode/stream.h"
#include "decode/tls_session.h"
#include "report/collect/exchanges.h"

/* What each of the three below starts with: their place in the queue for eviction. */
struct holder {
	TAILQ_ENTRY(holder) link;
	struct decoding *owner;
	enum side side; /* SIDE_UNKNOWN unless it is a decoder */
	size_t charged;
};

struct decoder {
	struct holder holder;
	struct stream stream;
	struct quic quic;
};

struct responder {
	struct holder holder;
	struct exchanges exchanges;
	struct response_reader reader;
};

struct decrypter {
	struct holder holder;
	struct decoders *all;
	struct tls_session session;
	uint32_t plain[2]; /* how many bytes have come out, by side */
};

struct listener {
	struct observer observer;
	struct decoders *all;
	struct decoding *decoding;
};

void decoders_init(struct decoders *all, struct tables *tables, struct http_bodies *bodies)
{
	*all = (struct decoders){ tables, bodies };
	TAILQ_INIT(&all->holders);
}

static void *add_holder(struct decoders *all, struct decoding *owner, enum side side, size_t size)
{
	struct holder *h = mem_zeroed(1, size);

	h->owner = owner;
	h->side = side;
	TAILQ_INSERT_TAIL(&all->holders, h, link);
	return h;
}

static void charge(struct decoders *all, struct holder *h, size_t bytes)
{
	all->bytes += bytes - h->charged;
	h->charged = bytes;
	TAILQ_REMOVE(&all->holders, h, link);
	TAILQ_INSERT_TAIL(&all->holders, h, link);
}

static void remove_holder(struct decoders *all, struct holder *h)
{
	all->bytes -= h->charged;
	TAILQ_REMOVE(&all->holders, h, link);
	free(h);
}

static struct responder *responder_for(struct decoders *all, struct decoding *d)
{
	if (!d->responder) {
		d->responder = add_holder(all, d, SIDE_UNKNOWN, sizeof(*d->responder));
		d->responder->exchanges =
			(struct exchanges){ all->tables, d->credit.guest_port, d->decrypted };
	}
	return d->responder;
}

static void charge_responder(struct decoders *all, struct responder *r)
{
	charge(all, &r->holder, sizeof(*r) + r->exchanges.bytes + response_reader_held(&r->reader));
}

static void close_responder(struct decoders *all, struct decoding *d, bool early)
{
	struct responder *r = d->responder;
	const struct response_observer observer = exchanges_observer(&r->exchanges, all->bodies);

	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it does not follow TAILQ_REMOVE */
	all->tables->totals.cuts[CUT_REASSEMBLY] += early && r->reader.in_body;
	response_reader_finish(&r->reader, d->closed, &observer);
	/* A connection that was joined late may still be bringing an earlier response. */
	all->tables->totals.decode_errors[DECODE_ERROR_UNDECODED] +=
		r->reader.malformed && d->credit.opened;
	exchanges_finish(&r->exchanges);
	d->responder = NULL;
	d->banner = 0;
	d->has_start[SIDE_NETWORK] = false;
	remove_holder(all, &r->holder);
}

static void on_observation(void *context, enum observation_kind kind,
			   const char *const texts[OBSERVATION_TEXTS])
{
	const struct listener *l = context;
	struct decoding *d = l->decoding;

	if ((kind == OBSERVATION_TLS || kind == OBSERVATION_HTTP) && !d->credit.claimed && texts[0])
		credit_claim(l->all->tables, &d->credit, texts[0], false, &d->last);
	tables_see(l->all->tables, &(struct sighting){ kind, texts, d->credit.destination, d->last,
						       d->credit.guest_port });
}

static void on_request(void *context, const struct http_request *request)
{
	const struct listener *l = context;
	struct decoding *d = l->decoding;
	struct responder *r = responder_for(l->all, d);

	if (!d->connected)
		credit_claim(l->all->tables, &d->credit, request->texts[0], request->to_proxy,
			     &d->last);
	d->connected |= strcasecmp(request->texts[1], "CONNECT") == 0;
	d->speaks_http = true;
	exchanges_ask(&r->exchanges, request, d->credit.destination, &d->last);
	charge_responder(l->all, r);
}

static const struct observer *listen_to(struct listener *l, struct decoders *all,
					struct decoding *d, enum side side)
{
	*l = (struct listener){ { on_observation, l, all->tables->totals.decode_errors,
				  side == SIDE_GUEST ? on_request : NULL },
				all,
				d };
	return &l->observer;
}

static void close_decoder(struct decoders *all, struct decoding *d, enum side side, bool early)
{
	struct decoder *x = d->decoders[side];
	struct totals *totals = &all->tables->totals;
	const bool quic_pending = x->quic.handshake.len || x->quic.reassembly.pieces;
	struct listener listener;

	totals->cuts[CUT_REASSEMBLY] += early && (quic_pending || stream_is_pending(&x->stream));
	totals->decode_errors[DECODE_ERROR_HOLE] += quic_pending;
	stream_finish(&x->stream, listen_to(&listener, all, d, side));
	quic_free(&x->quic);
	d->decoders[side] = NULL;
	d->has_start[side] = false;
	remove_holder(all, &x->holder);
}

static void note_unreadable(struct decoders *all, struct decoding *d)
{
	all->tables->totals.cuts[CUT_DECRYPTION] += !d->unreadable;
	d->unreadable = true;
}

static void close_decrypter(struct decoders *all, struct decoding *d)
{
	struct decrypter *x = d->decrypter;

	if (x->session.lost || tls_session_has_hole(&x->session))
		note_unreadable(all, d);
	tls_session_free(&x->session);
	d->decrypter = NULL;
	remove_holder(all, &x->holder);
}

void decoding_finish(struct decoders *all, struct decoding *d, bool early)
{
	if (d->decrypter)
		close_decrypter(all, d);
	for (enum side side = SIDE_GUEST; side <= SIDE_NETWORK; side++) {
		if (d->decoders[side])
			close_decoder(all, d, side, early);
	}
	if (d->responder)
		close_responder(all, d, early);
}

static void evict(struct decoders *all)
{
	while (all->bytes > DECODERS_BYTES_MAX) {
		const struct holder *oldest = TAILQ_FIRST(&all->holders);

		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not follow TAILQ_REMOVE */
		if ((const void *)oldest == oldest->owner->decrypter)
			close_decrypter(all, oldest->owner);
		else if (oldest->side == SIDE_UNKNOWN)
			close_responder(all, oldest->owner, true);
		else
			close_decoder(all, oldest->owner, oldest->side, true);
	}
}

static struct decoder *decoder_for(struct decoders *all, struct decoding *d, enum side side)
{
	if (!d->decoders[side])
		d->decoders[side] = add_holder(all, d, side, sizeof(struct decoder));
	return d->decoders[side];
}

static void charge_decoder(struct decoders *all, struct decoder *x)
{
	charge(all, &x->holder,
	       sizeof(*x) + stream_size(&x->stream) + x->quic.reassembly.bytes +
		       x->quic.handshake.room);
}

static void note_start(struct decoding *d, enum side side, uint32_t sequence)
{
	if (!d->has_start[side])
		d->start[side] = sequence;
	d->has_start[side] = true;
}

static void decode_response(struct decoders *all, struct decoding *d, const struct packet *p,
			    uint32_t sequence)
{
	struct responder *r = responder_for(all, d);
	const struct response_observer observer = exchanges_observer(&r->exchanges, all->bodies);

	r->reader.start = d->start[SIDE_NETWORK] + d->banner;
	response_reader_add(&r->reader, sequence, p->payload, p->missing, &observer);
	charge_responder(all, r);
	d->done[SIDE_NETWORK] = r->reader.done;
	if (r->reader.done)
		close_responder(all, d, false);
}

static tls_plain_sink on_plain;

/* The flow starts afresh, with the bytes inside the session. */
static void start_decrypting(struct decoders *all, struct decoding *d, const struct stream *hello,
			     const struct tls_secrets *secrets, uint32_t acknowledged)
{
	struct decrypter *x = d->decrypter = add_holder(all, d, SIDE_UNKNOWN, sizeof(*x));

	x->all = all;
	x->session = (struct tls_session){ *secrets, .sink = on_plain, .context = x };
	memcpy(x->session.client_random, hello->random, sizeof(hello->random));
	x->session.from[TLS_CLIENT].start = hello->hello_end;
	x->session.from[TLS_SERVER].start = acknowledged;
	close_decoder(all, d, SIDE_GUEST, false);
	if (d->responder)
		close_responder(all, d, false);
	d->decrypted = true;
	d->connected |= d->credit.claimed != NULL;
	d->speaks_http = d->has_start[SIDE_NETWORK] = false;
	d->done[SIDE_GUEST] = d->done[SIDE_NETWORK] = false;
	d->banner = 0;
}

static void decode_stream(struct decoders *all, struct decoding *d, const struct packet *p,
			  enum side side, uint32_t sequence)
{
	struct decoder *x = decoder_for(all, d, side);
	struct listener listener;

	x->stream.start = d->start[side];
	x->stream.on_dns_port = d->peer_port == PORT_DNS;
	x->stream.from_network = side == SIDE_NETWORK && x->stream.on_dns_port;
	stream_add(&x->stream, sequence, p->payload, p->missing,
		   listen_to(&listener, all, d, side));
	d->done[side] = x->stream.mode == STREAM_DONE;
	if (!d->done[side]) {
		charge_decoder(all, x);
		return;
	}
	const struct tls_secrets *secrets = tls_keys_find(&all->tables->keys, x->stream.random);

	if (secrets && side == SIDE_GUEST && !d->decrypted) {
		start_decrypting(all, d, &x->stream, secrets, p->acknowledged);
		return;
	}
	close_decoder(all, d, side, false);
	d->has_start[side] = true;
}

static void decode_tcp(struct decoders *all, struct decoding *d, const struct packet *p,
		       enum side side)
{
	const bool syn = p->tcp_flags & TCP_FLAG_SYN;

	if (syn || p->payload.left)
		note_start(d, side, p->sequence + syn);
	if (syn && p->tcp_flags & TCP_FLAG_ACK)
		note_start(d, side == SIDE_GUEST ? SIDE_NETWORK : SIDE_GUEST, p->acknowledged);
	d->closed |= side == SIDE_NETWORK && p->tcp_flags & TCP_FLAG_FIN;
	if (!p->payload.left || d->done[side])
		return;
	if (side == SIDE_NETWORK && !d->speaks_http)
		d->banner = p->sequence + syn + (uint32_t)p->payload.left - d->start[side];
	if (side == SIDE_NETWORK && d->speaks_http)
		decode_response(all, d, p, p->sequence + syn);
	else if (side == SIDE_GUEST || d->peer_port == PORT_DNS ||
		 (d->guessed && !d->done[SIDE_GUEST]))
		decode_stream(all, d, p, side, p->sequence + syn);
}

static void on_plain(void *context, enum tls_sender sender, struct cursor plain)
{
	struct decrypter *x = context;
	const enum side side = sender == TLS_CLIENT ? SIDE_GUEST : SIDE_NETWORK;
	const struct packet inner = { .sequence = x->plain[side], .payload = plain };

	x->plain[side] += (uint32_t)plain.left;
	decode_tcp(x->all, x->holder.owner, &inner, side);
}

static void decrypt_tcp(struct decoders *all, struct decoding *d, const struct packet *p,
			enum side side)
{
	struct decrypter *x = d->decrypter;

	if (!x) {
		if (p->payload.left && !d->closed)
			note_unreadable(all, d);
		return;
	}
	tls_session_add(&x->session, side == SIDE_GUEST ? TLS_CLIENT : TLS_SERVER, p->sequence,
			p->payload);
	x->session.lost |= p->missing > 0;
	d->closed |= side == SIDE_NETWORK && p->tcp_flags & TCP_FLAG_FIN;
	charge(all, &x->holder, sizeof(*x) + tls_session_held(&x->session));
	if (x->session.lost)
		close_decrypter(all, d);
}

static bool is_dns_port(int32_t port)
{
	return port == PORT_DNS || port == PORT_MDNS || port == PORT_LLMNR;
}

void decoding_add(struct decoders *all, struct decoding *d, const struct packet *p, enum side side)
{
	struct listener listener;

	if (packet_is_tcp(p)) {
		if (!d->decrypted)
			decode_tcp(all, d, p, side);
		/* Also the segment that ended the hello, since more may follow in it. */
		if (d->decrypted)
			decrypt_tcp(all, d, p, side);
	} else if (packet_is_udp(p) && side == SIDE_GUEST && quic_is_initial(p->payload) &&
		   (!is_dns_port(p->to_port) || p->payload.left >= 1200)) {
		struct decoder *x = decoder_for(all, d, side);

		quic_decode(&x->quic, p->payload, listen_to(&listener, all, d, side));
		charge_decoder(all, x);
	} else if (packet_is_udp(p) &&
		   (is_dns_port(d->peer_port) ||
		    (side == SIDE_GUEST && is_dns_port(d->credit.guest_port)))) {
		dns_decode(p->payload, side == SIDE_NETWORK, listen_to(&listener, all, d, side));
	}
	evict(all);
}
