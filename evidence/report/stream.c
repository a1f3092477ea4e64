#include "evidence/report/stream.h"

#include <ctype.h>

#include "evidence/report/dns.h"

static void reset(struct stream *s, enum stream_mode mode)
{
	request_finish(&s->request, s->observer);
	buffer_free(&s->hello.handshake);
	buffer_free(&s->message);
	s->hello = (struct hello_reader){ 0 };
	s->mode = mode;
}

/* No question is as long as these first bytes would make it, so port 53 hides nothing either. */
static enum stream_mode sniff(const struct stream *s, struct cursor bytes)
{
	const uint8_t first = (uint8_t)cursor_peek(bytes, 0, 1);

	if (s->from_network)
		return STREAM_DNS;
	return first == 22      ? STREAM_TLS
	       : isupper(first) ? STREAM_HTTP
	       : s->on_dns_port ? STREAM_DNS
				: STREAM_UNKNOWN;
}

static void read_dns(struct stream *s, struct cursor *bytes)
{
	const size_t wanted =
		2 + (size_t)cursor_peek(cursor_of(s->message.data, s->message.len), 0, 2);
	const struct cursor part = cursor_take_some(bytes, wanted - s->message.len);

	buffer_add(&s->message, part.at, part.left);

	struct cursor all = cursor_of(s->message.data, s->message.len);
	const struct cursor message = cursor_sized(&all, 2);

	if (message.bad)
		return;
	dns_decode(message, s->from_network, s->observer);
	reset(s, STREAM_UNKNOWN);
}

static void read_tls(struct stream *s, struct cursor *bytes)
{
	const enum hello_state state = hello_read_records(&s->hello, bytes);

	if (state == HELLO_MORE)
		return;
	if (state == HELLO_WHOLE)
		hello_report(&s->hello.handshake, false, s->observer);
	s->observer->mishaps[MISHAP_LIMIT] += state == HELLO_TOO_LONG;
	reset(s, state == HELLO_WHOLE ? STREAM_DONE : STREAM_UNKNOWN);
	bytes->left = 0;
}

static void read_http(struct stream *s, struct cursor *bytes)
{
	const enum request_state state = request_read(&s->request, bytes, s->observer);

	s->on_dns_port &= state != REQUEST_ENDED;
	if (state != REQUEST_MORE)
		reset(s, STREAM_UNKNOWN);
	if (state == REQUEST_NOT_HTTP)
		bytes->left = 0;
}

static void on_bytes(void *context, struct cursor bytes)
{
	struct stream *s = context;

	while (bytes.left && s->mode != STREAM_DONE) {
		if (s->mode == STREAM_UNKNOWN)
			s->mode = sniff(s, bytes);
		if (s->mode == STREAM_DNS)
			read_dns(s, &bytes);
		else if (s->mode == STREAM_TLS)
			read_tls(s, &bytes);
		else if (s->mode == STREAM_HTTP)
			read_http(s, &bytes);
		/* Servers pass over empty lines before a request. */
		else if (!isspace(cursor_u8(&bytes)))
			return;
	}
}

static void lose_the_thread(struct stream *s)
{
	if (s->mode == STREAM_DONE)
		return;
	s->observer->mishaps[MISHAP_HOLE]++;
	reset(s, STREAM_UNKNOWN);
}

void stream_add(struct stream *s, uint32_t sequence, struct cursor bytes, uint32_t missing,
		const struct observer *observer)
{
	const int64_t offset = (int64_t)s->assembly.next +
			       (int32_t)(sequence - s->start - (uint32_t)s->assembly.next);

	s->observer = observer;
	if (offset < 0)
		cursor_take_some(&bytes, (uint64_t)-offset);

	const uint64_t at = offset < 0 ? 0 : (uint64_t)offset;

	while (!assembly_add(&s->assembly, at, bytes, on_bytes, s) && s->assembly.waiting) {
		observer->mishaps[MISHAP_LIMIT] += s->mode != STREAM_DONE;
		lose_the_thread(s);
		assembly_skip(&s->assembly, on_bytes, s);
	}
	if (missing && s->assembly.next == at + bytes.left) {
		lose_the_thread(s);
		s->assembly.next += missing;
	}
}

size_t stream_size(const struct stream *s)
{
	return s->assembly.bytes + s->request.line.room + s->request.host.room +
	       s->hello.handshake.room + s->message.room;
}

bool stream_is_pending(const struct stream *s)
{
	return s->assembly.waiting || s->hello.handshake.len || s->message.len ||
	       (s->request.line.len && !s->request.reported);
}

void stream_finish(struct stream *s, const struct observer *observer)
{
	s->observer = observer;
	while (s->assembly.waiting) {
		lose_the_thread(s);
		assembly_skip(&s->assembly, on_bytes, s);
	}
	observer->mishaps[MISHAP_HOLE] += s->hello.handshake.len || s->message.len;
	reset(s, STREAM_DONE);
}
