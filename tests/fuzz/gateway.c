/* The gateway's glue around its parsers. Beside memory faults, these check what it writes anew. */
#include "core/mem.h"
#include "core/text.h"
#include "gateway/dns/dns_message.h"
#include "gateway/proxy/request.h"
#include "gateway/proxy/response.h"
#include "gateway/shared/access.h"
#include "tests/fuzz/targets.h"

static const struct policy *policy(void)
{
	static char text[] = "[egress]\nmode = controlled\n[gateway]\nread = .example\n";
	static struct policy loaded;
	struct err e;

	if (!loaded.egress.count)
		must(policy_load(&loaded, &(struct policy_source){ text, text, sizeof(text) - 1 },
				 &(struct prefixes){ 0 }, &e) == 0);
	return &loaded;
}

/* What the server gets must read as one request, to the same name, and of the same kind. */
static void check_rewritten(const struct request *first, const struct buffer *written)
{
	scoped_buffer struct buffer again = { 0 };
	struct request second;

	request_init(&second, &first->to);
	const size_t taken = request_parse(&second, written->data, written->len, &again);

	must(!second.fault && second.whole && taken == written->len);
	must(second.writes == first->writes && text_equal(second.path.data, first->path.data));
	request_free(&second);
}

/* The first byte says how many bytes come at a time, and whether this is inside a tunnel. */
static void fuzz_request(struct cursor input)
{
	static const struct authority pinned = { "a.example", 80 };
	const uint8_t flags = cursor_u8(&input);
	scoped_buffer struct buffer out = { 0 };
	struct request r;

	request_init(&r, flags & 1 ? &pinned : NULL);
	while (input.left && !r.whole && !r.fault) {
		const struct cursor part = cursor_take_some(&input, flags / 2U + 1);

		request_parse(&r, (const char *)part.at, part.left, &out);
	}
	const struct access_decision decision =
		access_check_request(policy(), r.to.name, r.to.port, r.writes);

	must(r.has_head || !out.len);
	if (r.whole && !r.fault && !r.tunnel && domain_is_valid(r.to.name)) {
		request_write_head(&r, (struct forwarding){ .websocket = r.wants_websocket }, &out);
		if (out.len < REQUEST_HEAD_MAX)
			check_rewritten(&r, &out);
	}
	must(!access_passes(&decision) || (!r.writes && text_ends(r.to.name, "example")));
	request_free(&r);
}

static void fuzz_response(struct cursor input)
{
	struct response r;

	response_init(&r, cursor_u8(&input) & 1);
	must(response_read(&r, (const char *)input.at, input.left) <= input.left);
	if (!r.whole && !r.malformed)
		response_read(&r, "", 0);
	must(r.whole != r.malformed);
}

/* A question with its length, and then the upstream's reply. */
static void fuzz_resolver(struct cursor input)
{
	const struct cursor query = cursor_take(&input, cursor_u8(&input));
	scoped_answer struct answer answer = { 0 };
	struct addresses given = { 0 };
	struct question q;
	ns_msg handle;

	if (!question_read(query.at, query.left, &q) ||
	    !answer_rebuild(&answer, &q, policy(), input.at, input.left, NS_PACKETSZ))
		return;
	const uint8_t *message = (const uint8_t *)answer.message.data;

	must(answer.message.len <= NS_PACKETSZ);
	must(ns_initparse(message, (int)answer.message.len, &handle) == 0);
	addresses_add_reply(&given, message, answer.message.len);
	for (size_t i = 0; i < given.count; i++)
		must(access_reaches(policy(), &given.items[i]));
}

const struct target_entry gateway_targets[] = { { "request", fuzz_request },
						{ "response", fuzz_response },
						{ "resolver", fuzz_resolver },
						{ 0 } };
