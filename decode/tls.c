#include "decode/tls.h"

#include <ctype.h>

#include "core/digest.h"
#include "core/mem.h"
#include "core/text.h"

#define RECORD_HANDSHAKE 22
#define CLIENT_HELLO 1
#define HANDSHAKE_HEAD 4

enum extension {
	SERVER_NAME = 0,
	SIGNATURE_ALGORITHMS = 13,
	ALPN = 16,
	SUPPORTED_VERSIONS = 43,
};

struct codes {
	uint16_t *items;
	size_t count;
};

/* What JA4 is made of. */
struct traits {
	uint16_t version;
	bool has_server_name;
	size_t extension_count;
	struct codes ciphers;
	struct codes extensions;
	struct codes algorithms;
	struct cursor first_alpn;
};

enum hello_state hello_state_of(const struct buffer *handshake)
{
	const struct cursor c = cursor_of(handshake->data, handshake->len);
	const uint64_t len = cursor_peek(c, 1, 3);

	if (c.left && cursor_peek(c, 0, 1) != CLIENT_HELLO)
		return HELLO_NOT_TLS;
	if (len > TLS_HELLO_MAX)
		return HELLO_TOO_LONG;
	return c.left >= HANDSHAKE_HEAD + len ? HELLO_WHOLE : HELLO_MORE;
}

enum hello_state hello_read_records(struct hello_reader *r, struct cursor *bytes)
{
	while (bytes->left && hello_state_of(&r->handshake) == HELLO_MORE) {
		if (r->record_left) {
			const struct cursor part = cursor_take_some(bytes, r->record_left);

			buffer_add(&r->handshake, part.at, part.left);
			r->record_left -= part.left;
			continue;
		}
		r->header[r->header_len++] = cursor_u8(bytes);
		if (r->header[0] != RECORD_HANDSHAKE || (r->header_len > 1 && r->header[1] != 3))
			return HELLO_NOT_TLS;
		if (r->header_len < sizeof(r->header))
			continue;
		r->record_left = (size_t)cursor_peek(cursor_of(r->header, sizeof(r->header)), 3, 2);
		r->header_len = 0;
		if (!r->record_left)
			return HELLO_NOT_TLS;
	}
	return hello_state_of(&r->handshake);
}

static bool is_grease(uint16_t code)
{
	return (code & 0x0f0f) == 0x0a0a && code >> 8 == (code & 0xff);
}

static void add_code(struct codes *codes, uint16_t code)
{
	APPEND(codes->items, codes->count, code);
}

static void add_codes(struct codes *codes, struct cursor list)
{
	while (list.left >= 2) {
		const uint16_t code = cursor_be16(&list);

		if (!is_grease(code))
			add_code(codes, code);
	}
}

static int compare_codes(const void *a, const void *b)
{
	return *(const uint16_t *)a - *(const uint16_t *)b;
}

static void write_codes(struct buffer *out, const struct codes *codes, const char *before)
{
	for (size_t i = 0; i < codes->count; i++)
		buffer_format(out, "%s%04x", i ? "," : before, codes->items[i]);
}

static struct digest hash_codes(struct codes *sorted, const struct codes *then)
{
	scoped_buffer struct buffer text = { 0 };

	if (!sorted->count)
		return (struct digest){ "000000000000" };
	qsort(sorted->items, sorted->count, sizeof(*sorted->items), compare_codes);
	write_codes(&text, sorted, "");
	write_codes(&text, then, "_");
	return digest_of(text.data, text.len);
}

static const char *ja4_version(uint16_t version)
{
	static const char *const versions[] = { "s3", "10", "11", "12", "13" };
	const size_t known = version - 0x0300U;

	if (known < ARRAY_LEN(versions))
		return versions[known];
	return version == 2 ? "s2" : "00";
}

static void write_ja4(struct traits *t, bool quic, struct hello *hello)
{
	const uint8_t first = (uint8_t)cursor_peek(t->first_alpn, 0, 1);
	const uint8_t last = (uint8_t)cursor_peek(t->first_alpn, t->first_alpn.left - 1, 1);
	char alpn[3];

	if (isalnum(first) && isalnum(last))
		TEXT_PUT(alpn, "%c%c", first, last);
	else
		TEXT_PUT(alpn, "%x%x", first >> 4, last & 15);
	TEXT_PUT(hello->ja4, "%c%s%c%02zu%02zu%s_%.12s_%.12s", quic ? 'q' : 't',
		 ja4_version(t->version), t->has_server_name ? 'd' : 'i',
		 t->ciphers.count < 99 ? t->ciphers.count : 99,
		 t->extension_count < 99 ? t->extension_count : 99, alpn,
		 hash_codes(&t->ciphers, &(struct codes){ 0 }).hex,
		 hash_codes(&t->extensions, &t->algorithms).hex);
}

static void read_server_names(struct cursor list, struct hello *hello)
{
	while (list.left) {
		cursor_u8(&list);

		const struct cursor name = cursor_sized(&list, 2);

		if (!hello->server_names++)
			hello->server_name = name;
	}
}

static void read_alpn(struct cursor list, struct traits *t, struct hello *hello)
{
	scoped_buffer struct buffer joined = { 0 };

	for (struct cursor name; list.left && !(name = cursor_sized(&list, 1)).bad;) {
		if (joined.data)
			buffer_text(&joined, ",");
		else
			t->first_alpn = name;
		buffer_add(&joined, name.at, name.left);
	}
	shown_bytes(&hello->alpn, cursor_of(joined.data, joined.len));
}

static uint16_t highest_version(struct cursor list)
{
	uint16_t highest = 0;

	while (list.left >= 2) {
		const uint16_t version = cursor_be16(&list);

		highest = version > highest && !is_grease(version) ? version : highest;
	}
	return highest;
}

static void read_extension(uint16_t type, struct cursor data, struct traits *t, struct hello *hello)
{
	t->extension_count++;
	t->has_server_name |= type == SERVER_NAME;
	if (type == SERVER_NAME)
		read_server_names(cursor_sized(&data, 2), hello);
	else if (type == ALPN)
		read_alpn(cursor_sized(&data, 2), t, hello);
	else
		add_code(&t->extensions, type);
	if (type == SIGNATURE_ALGORITHMS)
		add_codes(&t->algorithms, cursor_sized(&data, 2));
	if (type == SUPPORTED_VERSIONS)
		t->version = highest_version(cursor_sized(&data, 1));
}

bool hello_parse(const struct buffer *handshake, bool quic, struct hello *hello)
{
	struct cursor all = cursor_of(handshake->data, handshake->len);

	cursor_u8(&all);

	struct cursor c = cursor_sized(&all, 3);
	struct traits t = { .version = cursor_be16(&c) };

	*hello = (struct hello){ 0 };
	cursor_take(&c, 32);
	cursor_sized(&c, 1);
	add_codes(&t.ciphers, cursor_sized(&c, 2));
	cursor_sized(&c, 1);

	struct cursor extensions = c.left ? cursor_sized(&c, 2) : c;

	while (extensions.left) {
		const uint16_t type = cursor_be16(&extensions);
		const struct cursor data = cursor_sized(&extensions, 2);

		if (!data.bad && !is_grease(type))
			read_extension(type, data, &t, hello);
	}
	write_ja4(&t, quic, hello);
	free(t.ciphers.items);
	free(t.extensions.items);
	free(t.algorithms.items);
	return !extensions.bad && !c.left;
}

void hello_report(const struct buffer *handshake, bool quic, const struct observer *o)
{
	struct hello hello;
	struct shown name;
	const bool sound = hello_parse(handshake, quic, &hello);

	shown_host(&name, hello.server_name);
	o->decode_errors[DECODE_ERROR_UNDECODED] += !sound;
	if (sound || hello.server_names)
		o->see(o->context, OBSERVATION_TLS,
		       (const char *[OBSERVATION_TEXTS]){ name.text, hello.alpn.text,
							  sound ? hello.ja4 : "",
							  quic ? "quic" : "tcp" });
}
