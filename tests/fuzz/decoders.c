/* Beside memory faults, these abort if a decoder lets out a byte that is not printable ASCII. */
#include <pcap/dlt.h>

#include "core/json.h"
#include "core/mem.h"
#include "decode/dns.h"
#include "decode/fragments.h"
#include "decode/http_response.h"
#include "decode/quic.h"
#include "decode/stream.h"
#include "report/analysis.h"
#include "report/collect/console.h"
#include "selfcheck/confirm.h"
#include "tests/fuzz/targets.h"

static ssize_t must_be_plain(void *keep, const char *data, size_t len)
{
	for (size_t i = 0; i < len; i++) {
		if ((data[i] < ' ' || data[i] > '~') && !(keep && data[i] == '\n'))
			abort();
	}
	return (ssize_t)len;
}

static void see(void *context, enum observation_kind kind,
		const char *const texts[OBSERVATION_TEXTS])
{
	(void)context, (void)kind;
	for (size_t i = 0; i < OBSERVATION_TEXTS && texts[i]; i++)
		must_be_plain(NULL, texts[i], strlen(texts[i]));
}

static uint64_t decode_errors[DECODE_ERRORS];
static const struct observer observer = { see, NULL, decode_errors };

static void fuzz_dns(struct cursor input)
{
	dns_decode(input, true, &observer);
	dns_decode(input, false, &observer);
}

static void fuzz_tls(struct cursor input)
{
	scoped_buffer struct buffer handshake = { 0 };

	buffer_add(&handshake, input.at, input.left);
	hello_report(&handshake, false, &observer);
}

static void fuzz_http(struct cursor input)
{
	struct stream stream = { 0 };

	stream_add(&stream, 0, input, 0, &observer);
	stream_finish(&stream, &observer);
}

/* A byte of flags, and then segments: an offset, a length and bytes. */
static void fuzz_stream(struct cursor input)
{
	const uint8_t flags = cursor_u8(&input);
	struct stream stream = { 100, flags & 1, flags & 2 };

	while (input.left) {
		const uint32_t sequence = cursor_be32(&input);
		const uint8_t len = cursor_u8(&input);

		stream_add(&stream, sequence, cursor_take_some(&input, len), len == 7 ? 1000 : 0,
			   &observer);
	}
	stream_finish(&stream, &observer);
}

static enum request_method asked(void *method)
{
	return *(const uint8_t *)method % (METHOD_OTHER + 1);
}

static void answered(void *method, const struct http_response *response)
{
	(void)method;
	must_be_plain(NULL, response->location.text, strlen(response->location.text));
	must_be_plain(NULL, response->type.text, strlen(response->type.text));
}

/* A byte for the request's method, and then segments as for a stream. */
static void fuzz_response(struct cursor input)
{
	uint8_t method = cursor_u8(&input);
	struct http_bodies bodies = { 0 };
	const struct response_observer responses = { asked, answered, &method, &bodies };
	struct response_reader reader = { 100 };

	while (input.left && !reader.done) {
		const uint32_t sequence = cursor_be32(&input);
		const uint8_t len = cursor_u8(&input);

		response_reader_add(&reader, sequence, cursor_take_some(&input, len),
				    len == 7 ? 1000 : 0, &responses);
	}
	response_reader_finish(&reader, method & 0x80, &responses);
}

/* No fuzzer gets past the encryption, so the frames are also tried as they are. */
static void fuzz_quic(struct cursor input)
{
	struct quic quic = { 0 };

	quic_decode(&quic, input, &observer);
	quic_decode_frames(&quic, input, &observer);
	quic_free(&quic);
}

static void fuzz_console(struct cursor input)
{
	console_decode(input, "0", &observer);
}

/* Frames, each after its link type and length. */
static void fuzz_packet(struct cursor input)
{
	static const int links[] = { DLT_EN10MB, DLT_LINUX_SLL, DLT_LINUX_SLL2, DLT_RAW,
				     DLT_NULL,   DLT_PPP,       DLT_NFLOG };
	struct fragments fragments = { 0 };

	while (input.left) {
		const uint8_t kind = cursor_u8(&input);
		const uint8_t len = cursor_u8(&input);
		const struct captured frame = { .bytes = cursor_take_some(&input, len),
						.length = len + (kind & 0x80U),
						.link = links[kind % ARRAY_LEN(links)] };
		struct packet packet;

		packet_parse(&frame, &packet);

		const struct datagram *d = packet.is_fragment && !packet.malformed
						   ? fragments_add(&fragments, &frame, &packet)
						   : NULL;

		if (d && datagram_is_whole(d))
			packet_complete(&packet, d->protocol, cursor_of(d->bytes.data, d->size));
	}
	fragments_free(&fragments);
}

static int open_part(const struct input_reader *reader, const char *file)
{
	const struct cursor *parts = reader->context;

	for (size_t i = 0; i < reader->files.count; i++) {
		if (strcmp(file, reader->files.items[i]) == 0)
			return fuzz_file(parts[i]);
	}
	return -1;
}

static void analyse(struct input_reader reader)
{
	static const enum report_task tasks[] = { TASK_EXPORT,  TASK_TEXT,  TASK_POLICY,
						  TASK_SUMMARY, TASK_INDEX, TASK_CONFIRM };
	static const char plan[] = "open=tcp:203.0.113.80:80,closed=udp:203.0.113.80:4444,"
				   "open=dns:198.18.0.1:a.example,closed=icmp:[2001:db8::80],"
				   "closed=proxy:198.18.0.1:b.example:80,nonce=0123456789abcdef";
	FILE *text =
		fopencookie(decode_errors, "w", (cookie_io_functions_t){ .write = must_be_plain });
	FILE *bytes = fopencookie(NULL, "w", (cookie_io_functions_t){ 0 });
	struct err e;

	for (size_t i = 0; i < ARRAY_LEN(tasks); i++) {
		const struct analysis analysis = { { tasks[i] },
						   .plan = plan,
						   .readers = { reader },
						   .seals = { "" },
						   .outputs = { text, text, text, bytes } };
		struct report_result result = { 0 };

		(tasks[i] == TASK_CONFIRM ? confirm_run : analysis_run)(&analysis, &result, &e);
		names_free(&result.left_out);
	}
	(void)fclose(text);
	(void)fclose(bytes);
	names_free(&reader.files);
}

static void fuzz_capture(struct cursor input)
{
	struct input_reader reader = { .open = open_part, .context = &input };

	names_add(&reader.files, "capture");
	analyse(reader);
}

/* The manifest and then these files, each after its length. */
static void fuzz_bundle(struct cursor input)
{
	static const char *const files[] = { "events.jsonl",    "network/nic.0000.pcapng.zst",
					     "policy.conf",     "serial/0.log",
					     "serial/0.timing", "gateway.jsonl",
					     "lists.json",      "earlier/nic.pcapng",
					     "tls.keys" };
	const struct cursor text = cursor_sized(&input, 2);
	scoped_json json_t *manifest =
		text.left ? json_loadb((const char *)text.at, text.left, 0, NULL) : NULL;
	struct cursor parts[ARRAY_LEN(files)];
	struct input_reader reader = { manifest, .open = open_part, .context = parts };

	for (size_t i = 0; manifest && i < ARRAY_LEN(files); i++) {
		const uint16_t len = cursor_be16(&input);

		parts[i] = cursor_take_some(&input, len);
		names_add(&reader.files, files[i]);
	}
	if (manifest)
		analyse(reader);
}

const struct target_entry decoder_targets[] = {
	{ "dns", fuzz_dns },
	{ "tls", fuzz_tls },
	{ "http", fuzz_http },
	{ "stream", fuzz_stream },
	{ "quic", fuzz_quic },
	{ "console", fuzz_console },
	{ "packet", fuzz_packet },
	{ "capture", fuzz_capture },
	{ "bundle", fuzz_bundle },
	{ "http_response", fuzz_response },
	{ 0 },
};
