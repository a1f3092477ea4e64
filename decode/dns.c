#include "decode/dns.h"

#include <arpa/nameser.h>

#include "core/address.h"
#include "core/buffer.h"
#include "core/mem.h"
#include "core/text.h"

#define FLAG_RESPONSE 0x8000
#define TYPE_SVCB 64
#define TYPE_HTTPS 65

struct dns_word {
	char text[16];
};

/* "AAAA", or "TYPE999". */
static struct dns_word dns_type_name(uint16_t type)
{
	static const char *const names[] = {
		[ns_t_a] = "A",           [ns_t_ns] = "NS",       [ns_t_cname] = "CNAME",
		[ns_t_soa] = "SOA",       [ns_t_null] = "NULL",   [ns_t_ptr] = "PTR",
		[ns_t_mx] = "MX",         [ns_t_txt] = "TXT",     [ns_t_aaaa] = "AAAA",
		[ns_t_srv] = "SRV",       [ns_t_naptr] = "NAPTR", [ns_t_dname] = "DNAME",
		[ns_t_ds] = "DS",         [ns_t_rrsig] = "RRSIG", [ns_t_nsec] = "NSEC",
		[ns_t_dnskey] = "DNSKEY", [TYPE_SVCB] = "SVCB",   [TYPE_HTTPS] = "HTTPS",
		[ns_t_axfr] = "AXFR",     [ns_t_any] = "ANY",     [ns_t_caa] = "CAA"
	};
	struct dns_word word;

	if (type < ARRAY_LEN(names) && names[type])
		TEXT_PUT(word.text, "%s", names[type]);
	else
		TEXT_PUT(word.text, "TYPE%u", type);
	return word;
}

static const char *status_name(uint16_t flags)
{
	static const char *const names[] = { "NOERROR",  "FORMERR", "SERVFAIL",
					     "NXDOMAIN", "NOTIMP",  "REFUSED" };

	return (flags & 15U) < ARRAY_LEN(names) ? names[flags & 15] : "ERROR";
}

/* A dot inside a label is escaped, so that it cannot pose as another name. */
static void read_name(struct cursor message, struct cursor *c, struct shown *out)
{
	uint8_t plain[NS_MAXCDNAME];
	const int used = c->left ? ns_name_unpack(message.at, message.at + message.left, c->at,
						  plain, sizeof(plain))
				 : -1;
	struct cursor labels = cursor_of(plain, used < 0 ? 0 : sizeof(plain));
	size_t len = 0;

	cursor_take(c, used < 0 ? SIZE_MAX : (size_t)used);
	out->text[0] = '\0';
	for (struct cursor label; (label = cursor_sized(&labels, 1)).left;) {
		if (len)
			out->text[len++] = '.';
		while (label.left) {
			const uint8_t byte = cursor_u8(&label);

			if (byte == '.')
				len = (size_t)(stpcpy(out->text + len, "\\x2e") - out->text);
			else
				len += text_escape_into(out->text + len, &byte, 1, "");
		}
	}
	text_lower(out->text);
}

/* In these, a priority comes before the name, and in SRV a weight and a port too. */
static size_t name_offset(uint16_t type)
{
	if (type == ns_t_srv)
		return 6;
	return type == ns_t_mx || type == TYPE_SVCB || type == TYPE_HTTPS ? 2 : 0;
}

static void read_value(struct cursor message, uint16_t type, struct cursor data, struct shown *out)
{
	struct ip ip = { .family = type == ns_t_a ? IP_V4 : IP_V6 };
	scoped_buffer struct buffer text = { 0 };

	if ((type == ns_t_a || type == ns_t_aaaa) && data.left == ip_size(ip.family)) {
		cursor_copy(&data, ip.bytes, data.left);
		TEXT_PUT(out->text, "%s", ip_format(&ip).text);
	} else if (type == ns_t_txt) {
		for (struct cursor part; data.left && !(part = cursor_sized(&data, 1)).bad;)
			buffer_add(&text, part.at, part.left);
		shown_bytes(out, cursor_of(text.data, text.len));
	} else if (type == ns_t_cname || type == ns_t_ns || type == ns_t_ptr ||
		   type == ns_t_dname || type == ns_t_mx || type == ns_t_srv || type == TYPE_SVCB ||
		   type == TYPE_HTTPS) {
		cursor_take(&data, name_offset(type));
		read_name(message, &data, out);
	} else {
		TEXT_PUT(out->text, "(%zu byte%s)", data.left, text_plural(data.left));
	}
}

/* Under the name that was asked for, which is what the guest knows the address by. */
static void read_answer(struct cursor message, struct cursor *c, const char *asked,
			const char *status, const struct observer *o)
{
	struct shown owner;
	struct shown value;

	read_name(message, c, &owner);

	const uint16_t type = cursor_be16(c);

	cursor_take(c, 6);

	const struct cursor data = cursor_sized(c, 2);

	if (c->bad)
		return;
	read_value(message, type, data, &value);
	o->see(o->context, OBSERVATION_ANSWER,
	       (const char *[OBSERVATION_TEXTS]){ asked ? asked : owner.text,
						  dns_type_name(type).text, value.text, status });
}

void dns_decode(struct cursor message, bool from_network, const struct observer *o)
{
	struct cursor c = message;
	const uint16_t flags = (uint16_t)cursor_be32(&c);
	const uint16_t questions = cursor_be16(&c);
	const uint16_t answers = cursor_be16(&c);
	const bool response = flags & FLAG_RESPONSE;
	struct shown name;

	cursor_take(&c, 4);
	for (uint16_t i = 0; i < questions && !c.bad; i++) {
		read_name(message, &c, &name);

		const struct dns_word type = dns_type_name((uint16_t)(cursor_be32(&c) >> 16));

		/* A guest can also put its question into what it calls a response. */
		if (!c.bad && !from_network)
			o->see(o->context, OBSERVATION_QUESTION,
			       (const char *[OBSERVATION_TEXTS]){ name.text, type.text });
		else if (!c.bad && response && !answers)
			o->see(o->context, OBSERVATION_ANSWER,
			       (const char *[OBSERVATION_TEXTS]){ name.text, type.text, "",
								  status_name(flags) });
	}
	for (uint16_t i = 0; response && from_network && i < answers && !c.bad; i++)
		read_answer(message, &c, questions == 1 ? name.text : NULL, status_name(flags), o);
	o->decode_errors[DECODE_ERROR_GUEST_ANSWER] += response && !from_network && !c.bad;
	o->decode_errors[DECODE_ERROR_UNDECODED] += c.bad;
}
