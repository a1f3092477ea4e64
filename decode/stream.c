#include "decode/stream.h"

#include <ctype.h>

#include "decode/dns.h"

/* After the type, the length and the version. */
#define HELLO_RANDOM_AT 6

static void reset(struct stream *s, enum stream_mode mode)
{
	http_reader_finish(&s->request, s->observer);
	buffer_free(&s->hello.handshake);
	s->hello = (struct hello_reader){ 0 };
	s->mode = mode;
}

static enum stream_mode sniff(struct cursor *bytes)
{
	/* Servers pass over empty lines before a request, and some over an alert before a hello. */
	while (isspace((int)cursor_peek(*bytes, 0, 1)) ||
	       (cursor_peek(*bytes, 0, 5) & 0xffff00ffff) == 0x1503000002)
		cursor_take_some(bytes, cursor_peek(*bytes, 0, 1) == 0x15 ? 7 : 1);

	const uint8_t first = (uint8_t)cursor_peek(*bytes, 0, 1);

	if (first == 22)
		return STREAM_TLS;
	return isalpha(first) ? STREAM_HTTP : STREAM_UNKNOWN;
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
	buffer_free(&s->message);
}

static void read_tls(struct stream *s, struct cursor *bytes)
{
	const enum hello_state state = hello_read_records(&s->hello, bytes);

	if (state == HELLO_MORE)
		return;
	if (state == HELLO_WHOLE) {
		struct cursor hello = cursor_of(s->hello.handshake.data, s->hello.handshake.len);

		cursor_take(&hello, HELLO_RANDOM_AT);
		cursor_copy(&hello, s->random, sizeof(s->random));
		s->hello_end = s->start + s->shift + (uint32_t)(s->reassembly.next - bytes->left);
		hello_report(&s->hello.handshake, false, s->observer);
	}
	s->observer->decode_errors[DECODE_ERROR_LIMIT] += state == HELLO_TOO_LONG;
	reset(s, state == HELLO_WHOLE ? STREAM_DONE : STREAM_UNKNOWN);
	bytes->left = 0;
}

static void read_http(struct stream *s, struct cursor *bytes)
{
	const enum http_reader_state state = http_reader_read(&s->request, bytes, s->observer);

	s->is_not_dns |= s->request.reported;
	if (state != REQUEST_MORE)
		reset(s, STREAM_UNKNOWN);
	if (state == REQUEST_NOT_HTTP)
		bytes->left = 0;
}

static void on_bytes(void *context, struct cursor bytes)
{
	struct stream *s = context;

	struct cursor as_dns = bytes;

	while (bytes.left && s->mode != STREAM_DONE && !s->from_network) {
		if (s->mode == STREAM_UNKNOWN)
			s->mode = sniff(&bytes);
		if (s->mode == STREAM_UNKNOWN)
			break;
		(s->mode == STREAM_TLS ? read_tls : read_http)(s, &bytes);
	}
	if (s->is_not_dns || s->mode == STREAM_DONE)
		buffer_free(&s->message);
	while (as_dns.left && s->on_dns_port && !s->is_not_dns && s->mode != STREAM_DONE)
		read_dns(s, &as_dns);
}

static void stop_decoding(struct stream *s)
{
	if (s->mode == STREAM_DONE)
		return;
	s->observer->decode_errors[DECODE_ERROR_HOLE]++;
	buffer_free(&s->message);
	reset(s, STREAM_UNKNOWN);
}

static void skip_holes(struct stream *s)
{
	while (s->reassembly.waiting) {
		stop_decoding(s);
		reassembly_skip(&s->reassembly, on_bytes, s);
	}
}

void stream_add(struct stream *s, uint32_t sequence, struct cursor bytes, uint32_t missing,
		const struct observer *observer)
{
	int64_t offset = (int64_t)s->reassembly.next +
			 (int32_t)(sequence - s->start - s->shift - (uint32_t)s->reassembly.next);

	s->observer = observer;
	/* Data before the start: that was guessed, or came from a SYN that the server ignored. */
	if (offset < 0 && offset + (int64_t)bytes.left <= 0 && offset < -1) {
		skip_holes(s);
		stop_decoding(s);
		s->shift = sequence - s->start;
		s->reassembly.next = 0;
		offset = 0;
	}
	if (offset < 0)
		cursor_take_some(&bytes, (uint64_t)-offset);

	const uint64_t at = offset < 0 ? 0 : (uint64_t)offset;

	while (!reassembly_add(&s->reassembly, at, bytes, on_bytes, s) && s->reassembly.waiting) {
		observer->decode_errors[DECODE_ERROR_LIMIT] += s->mode != STREAM_DONE;
		stop_decoding(s);
		reassembly_skip(&s->reassembly, on_bytes, s);
	}
	if (missing && s->reassembly.next == at + bytes.left) {
		stop_decoding(s);
		s->reassembly.next += missing;
	}
}

size_t stream_size(const struct stream *s)
{
	return s->reassembly.bytes + s->request.line.room + s->request.host.room +
	       s->request.agent.room + http_message_held(&s->request.message) +
	       s->hello.handshake.room + s->message.room;
}

bool stream_is_pending(const struct stream *s)
{
	return s->reassembly.waiting || s->hello.handshake.len || s->message.len ||
	       (s->request.line.len && !s->request.reported);
}

void stream_finish(struct stream *s, const struct observer *observer)
{
	s->observer = observer;
	skip_holes(s);
	observer->decode_errors[DECODE_ERROR_HOLE] += s->hello.handshake.len || s->message.len;
	buffer_free(&s->message);
	reset(s, STREAM_DONE);
}
