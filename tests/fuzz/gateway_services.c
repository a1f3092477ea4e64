/* What the gateway reads of a guest with no proxy setting, and what it leaves in a bundle. */
#include <stdio.h>

#include "core/mem.h"
#include "core/text.h"
#include "core/url_path.h"
#include "decode/tls_session.h"
#include "gateway/dhcp/dhcp_message.h"
#include "gateway/proxy/first_bytes.h"
#include "gateway/simulate/ntp.h"
#include "gateway/simulate/pages.h"
#include "gateway/simulate/smtp.h"
#include "tests/fuzz/targets.h"

#define DHCP_YOUR_ADDRESS_AT 16

/* Whatever is asked, no other address is given out. */
static void fuzz_dhcp_server(struct cursor input)
{
	static const struct gateway_lease lease = { .address = { IP_V4, { 198, 18, 0, 10 } },
						    .subnet_len = 24 };
	static const struct ip server = { IP_V4, { 198, 18, 0, 1 } };
	scoped_buffer struct buffer reply = { 0 };
	struct dhcp_request request;

	if (!dhcp_request_read(input, &request) ||
	    dhcp_reply_write(&request, &lease, &server, true, &reply) == DHCP_NOTHING)
		return;
	const uint64_t given =
		cursor_peek(cursor_of(reply.data, reply.len), DHCP_YOUR_ADDRESS_AT, 4);

	must(reply.len < 1400 &&
	     (!given || given == cursor_peek(cursor_of(lease.address.bytes, 4), 0, 4)));
}

/* The first byte says how many bytes come at a time. */
static void fuzz_smtp(struct cursor input)
{
	const size_t step = cursor_u8(&input) + 1U;
	const size_t len = input.left;
	scoped_buffer struct buffer replies = { 0 };
	scoped_buffer struct buffer commands = { 0 };
	scoped_buffer struct buffer message = { 0 };
	struct smtp smtp = { 0 };

	while (input.left) {
		for (struct cursor part = cursor_take_some(&input, step); part.left;)
			smtp.secure |=
				smtp_read(&smtp, &part,
					  &(struct smtp_output){ &replies, &commands, &message }) ==
				SMTP_STARTTLS;
	}
	must(commands.len + message.len <= len);
	smtp_free(&smtp);
}

static void fuzz_ntp(struct cursor input)
{
	uint8_t reply[NTP_SIZE];

	must(!ntp_reply(input, 0, reply) || input.left >= sizeof(reply));
}

/* More bytes never change a decision. */
static void fuzz_first_bytes(struct cursor input)
{
	const enum client_protocol early = first_bytes_are(cursor_of(input.at, input.left / 2));
	const enum client_protocol late = first_bytes_are(input);

	must(early == SPEAKS_UNKNOWN || early == late);
	must(late != SPEAKS_UNKNOWN || input.left < FIRST_LINE_MAX);
}

/* A normal form is its own, and has no way up. */
static void fuzz_url_path(struct cursor input)
{
	scoped_free char *text = fuzz_text(input);
	scoped_free char *target = text_format("/%s", text);
	scoped_free char *path = url_path_normalise(target);
	scoped_free char *again = path ? url_path_normalise(path) : NULL;

	if (path) {
		must(again && text_equal(path, again));
		url_path_decode(again);
		must(!strstr(again, "/../") && !text_ends(again, "/.."));
	}
	url_cut_secrets(text);
	must(!strchr(text, '?'));
}

/* A host, a target, and the operator's files. */
static void fuzz_pages(struct cursor input)
{
	scoped_free char *host = fuzz_text(fuzz_take_part(&input));
	scoped_free char *rest = fuzz_text(fuzz_take_part(&input));
	scoped_free char *target = text_format("/%s", rest);
	struct site_files files = { 0 };

	site_files_index(&files, input);
	const struct page page = page_for(&files, host, target);

	must(page.status / 100 == 2 && (!page.file || page.body.left <= input.left));
	map_free(&files.by_path);
}

static void on_plain(void *context, enum tls_sender sender, struct cursor plain)
{
	(void)context;
	if (getenv("FUZZ_TRACE"))
		printf("%d %.*s\n", sender, (int)plain.left, (const char *)plain.at);
}

/* A key log and the client's random. Then segments: the sender, an offset and the bytes. */
static void fuzz_tls_session(struct cursor input)
{
	scoped_free char *log = fuzz_text(fuzz_take_part(&input));
	struct tls_session session = { .sink = on_plain };
	struct tls_keys keys = { 0 };

	for (char *rest = log; rest;)
		tls_keys_add_line(&keys, strsep(&rest, "\n"));
	cursor_copy(&input, session.client_random, TLS_RANDOM_SIZE);
	const struct tls_secrets *secrets = tls_keys_find(&keys, session.client_random);

	if (secrets)
		session.secrets = *secrets;
	while (input.left) {
		const enum tls_sender sender = cursor_u8(&input) % TLS_SENDERS;
		const uint32_t sequence = cursor_be32(&input);

		tls_session_add(&session, sender, sequence, fuzz_take_part(&input));
	}
	tls_session_free(&session);
	tls_keys_free(&keys);
}

const struct target_entry service_targets[] = { { "dhcp_server", fuzz_dhcp_server },
						{ "smtp", fuzz_smtp },
						{ "ntp", fuzz_ntp },
						{ "first_bytes", fuzz_first_bytes },
						{ "url_path", fuzz_url_path },
						{ "pages", fuzz_pages },
						{ "tls_session", fuzz_tls_session },
						{ 0 } };
