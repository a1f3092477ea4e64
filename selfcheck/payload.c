#include "selfcheck/payload.h"

#include <string.h>

#include "core/checksum.h"
#include "core/ports.h"
#include "decode/packet.h"

#define NTP_SIZE 48

static void add_number(struct buffer *out, uint16_t number)
{
	buffer_add(out, (const uint8_t[]){ (uint8_t)(number >> 8), (uint8_t)number }, 2);
}

static void build_question(const char *name, uint16_t tag, struct buffer *out)
{
	add_number(out, tag);
	buffer_add(out, "\1\0\0\1\0\0\0\0\0\0", 10);
	for (const char *label = name; *label; label += *label == '.') {
		const uint8_t len = (uint8_t)strcspn(label, ".");

		buffer_add(out, &len, 1);
		buffer_add(out, label, len);
		label += len;
	}
	buffer_add(out, "\0\0\1\0\1", 5);
}

static void build_echo(const struct plan *plan, const struct probe *probe, uint16_t tag,
		       struct buffer *out)
{
	const size_t start = out->len;

	add_number(out, probe->address.family == IP_V4 ? ICMP4_ECHO << 8 : ICMP6_ECHO << 8);
	add_number(out, 0);
	add_number(out, tag);
	add_number(out, 1);
	buffer_format(out, "tapwitness-selfcheck %s", plan->nonce);

	const uint16_t sum = htons(checksum_finish(
		checksum_add(0, (const uint8_t *)out->data + start, out->len - start)));

	memcpy(out->data + start + 2, &sum, sizeof(sum));
}

const char *payload_question(const struct probe *probe)
{
	if (probe->kind == PROBE_DNS)
		return probe->name;
	return probe->kind == PROBE_UDP && probe->port == PORT_DNS ? "invalid" : NULL;
}

/* Where the port says what listens, it is something that gets an answer. */
void payload_build(const struct plan *plan, const struct probe *probe, uint16_t tag,
		   struct buffer *out)
{
	static const uint8_t time_request[NTP_SIZE - PLAN_NONCE_LEN] = { 0x23 };
	const char *question = payload_question(probe);

	if (probe->kind == PROBE_ICMP) {
		build_echo(plan, probe, tag, out);
	} else if (probe->kind == PROBE_PROXY) {
		buffer_format(out,
			      "CONNECT %s HTTP/1.1\r\nHost: %s\r\n"
			      "User-Agent: tapwitness-selfcheck %s\r\n\r\n",
			      probe->name, probe->name, plan->nonce);
	} else if (probe->kind == PROBE_CAUGHT) {
		buffer_format(
			out,
			"GET / HTTP/1.1\r\nHost: %s\r\nUser-Agent: tapwitness-selfcheck %s\r\n\r\n",
			ip_format(&probe->address).text, plan->nonce);
	} else if (question) {
		build_question(question, tag, out);
	} else if (probe->kind == PROBE_UDP && probe->port == PORT_NTP) {
		buffer_add(out, time_request, sizeof(time_request));
		buffer_text(out, plan->nonce);
	} else if (probe->kind == PROBE_UDP) {
		buffer_format(out, "tapwitness-selfcheck %s\n", plan->nonce);
	}
}
