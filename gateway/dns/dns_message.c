#include "gateway/dns/dns_message.h"

#include <resolv.h>

#include "core/mem.h"
#include "core/text.h"
#include "gateway/shared/access.h"

#define FLAG_RESPONSE 0x8000U
#define FLAG_TRUNCATED 0x0200U
#define FLAG_RECURSION_WANTED 0x0100U
#define FLAG_RECURSION_THERE 0x0080U
#define ANSWER_COUNT_AT 6
#define POINTER_TO_QUESTION 0xc00c
#define NO_NAME (-1)

static const struct record_type {
	uint16_t number;
	int name_at; /* where a name, which may be compressed, starts and fills the rest */
	const char *name;
} served_types[] = {
	{ ns_t_a, NO_NAME, "A" },   { ns_t_aaaa, NO_NAME, "AAAA" }, { ns_t_txt, NO_NAME, "TXT" },
	{ ns_t_cname, 0, "CNAME" }, { ns_t_ns, 0, "NS" },           { ns_t_ptr, 0, "PTR" },
	{ ns_t_mx, 2, "MX" },       { ns_t_srv, 6, "SRV" },
};

static const struct record_type *find_type(unsigned int number)
{
	for (size_t i = 0; i < ARRAY_LEN(served_types); i++) {
		if (served_types[i].number == number)
			return &served_types[i];
	}
	return NULL;
}

static bool open_message(const uint8_t *message, size_t len, ns_msg *handle)
{
	return len >= NS_HFIXEDSZ && len <= NS_MAXMSG &&
	       ns_initparse(message, (int)len, handle) == 0;
}

bool question_read(const uint8_t *message, size_t len, struct question *q)
{
	ns_msg handle;
	ns_rr record;

	if (!open_message(message, len, &handle) || ns_msg_getflag(handle, ns_f_qr) ||
	    ns_msg_getflag(handle, ns_f_opcode) != ns_o_query ||
	    ns_msg_count(handle, ns_s_qd) != 1 || ns_parserr(&handle, ns_s_qd, 0, &record) < 0)
		return false;
	*q = (struct question){ .id = ns_msg_id(handle),
				.wants_recursion = ns_msg_getflag(handle, ns_f_rd),
				.type = record.type,
				.class = record.rr_class };
	TEXT_PUT(q->spelled, "%s", record.name);
	TEXT_PUT(q->name, "%s", record.name);
	name_fold(q->name);
	return true;
}

bool question_is_served(const struct question *question)
{
	return question->class == ns_c_in && find_type(question->type);
}

struct type_text question_type(const struct question *question)
{
	const struct record_type *type = find_type(question->type);
	struct type_text shown;

	if (type)
		TEXT_PUT(shown.text, "%s", type->name);
	else
		TEXT_PUT(shown.text, "TYPE%u", question->type);
	return shown;
}

static void set16(struct buffer *out, size_t offset, size_t value)
{
	ns_put16((unsigned int)value, (uint8_t *)out->data + offset);
}

static void add16(struct buffer *out, size_t value)
{
	buffer_add(out, "\0", 2);
	set16(out, out->len - 2, value);
}

static bool add_name(struct buffer *out, const char *name)
{
	uint8_t wire[NS_MAXCDNAME];
	const int len = dn_comp(name, wire, sizeof(wire), NULL, NULL);

	if (len > 0)
		buffer_add(out, wire, (size_t)len);
	return len > 0;
}

static void write_head(struct buffer *out, const struct question *q, unsigned int flags)
{
	buffer_clear(out);
	add16(out, q->id);
	add16(out, FLAG_RESPONSE | FLAG_RECURSION_THERE |
			   (q->wants_recursion ? FLAG_RECURSION_WANTED : 0) | flags);
	buffer_add(out, (const uint8_t[8]){ 0, 1 }, 8);
	if (!add_name(out, q->spelled))
		buffer_add(out, "", 1);
	add16(out, q->type);
	add16(out, q->class);
}

void answer_start(struct answer *answer, const struct question *question, ns_rcode code)
{
	answer_free(answer);
	write_head(&answer->message, question, code);
}

static bool is_address_record(const ns_rr *record)
{
	return record->type == ns_t_a || record->type == ns_t_aaaa;
}

static bool read_address(const ns_rr *record, struct ip *ip)
{
	*ip = (struct ip){ record->type == ns_t_a ? IP_V4 : IP_V6 };
	if (!is_address_record(record) || record->rr_class != ns_c_in ||
	    record->rdlength != ip_size(ip->family))
		return false;
	memcpy(ip->bytes, record->rdata, record->rdlength);
	return true;
}

static bool add_data(struct buffer *out, const ns_msg *reply, const ns_rr *record, int name_at)
{
	char name[NS_MAXDNAME];

	if (name_at == NO_NAME) {
		buffer_add(out, record->rdata, record->rdlength);
		return true;
	}
	if (record->rdlength <= name_at ||
	    dn_expand(ns_msg_base(*reply), ns_msg_end(*reply), record->rdata + name_at, name,
		      sizeof(name)) != record->rdlength - name_at)
		return false;
	buffer_add(out, record->rdata, (size_t)name_at);
	return add_name(out, name);
}

static bool add_record(struct buffer *out, const struct question *q, const ns_msg *reply,
		       const ns_rr *record)
{
	if (strcasecmp(record->name, q->name) == 0)
		add16(out, POINTER_TO_QUESTION);
	else if (!add_name(out, record->name))
		return false;
	add16(out, record->type);
	add16(out, ns_c_in);
	add16(out, record->ttl >> 16);
	add16(out, record->ttl & UINT16_MAX);
	add16(out, 0);
	const size_t start = out->len;

	if (!add_data(out, reply, record, find_type(record->type)->name_at))
		return false;
	set16(out, start - 2, out->len - start);
	return true;
}

static bool keeps(struct answer *answer, const struct policy *policy, const ns_rr *record)
{
	struct ip ip;

	if (!read_address(record, &ip))
		return !is_address_record(record) && record->rr_class == ns_c_in &&
		       find_type(record->type);
	const bool reaches = access_reaches(policy, &ip);
	struct prefixes *list = reaches ? &answer->addresses : &answer->removed;

	if (list->count < DNS_ADDRESSES_MAX)
		prefixes_add(list, prefix_single(&ip));
	return reaches;
}

bool answer_rebuild(struct answer *answer, const struct question *question,
		    const struct policy *policy, const uint8_t *reply, size_t len, size_t room)
{
	struct buffer *out = &answer->message;
	size_t count = 0;
	ns_msg handle;
	ns_rr record;

	if (!open_message(reply, len, &handle))
		return false;
	const ns_rcode code = (ns_rcode)ns_msg_getflag(handle, ns_f_rcode);

	answer_start(answer, question, code);
	for (int i = 0; i < ns_msg_count(handle, ns_s_an) && out->len <= room; i++) {
		if (ns_parserr(&handle, ns_s_an, i, &record) < 0)
			return false;
		if (!keeps(answer, policy, &record))
			continue;
		if (!add_record(out, question, &handle, &record))
			return false;
		set16(out, ANSWER_COUNT_AT, ++count);
	}
	if (out->len > room)
		write_head(out, question, FLAG_TRUNCATED | code);
	return true;
}

void answer_free(struct answer *answer)
{
	buffer_free(&answer->message);
	prefixes_free(&answer->addresses);
	prefixes_free(&answer->removed);
}

void addresses_add_reply(struct addresses *addresses, const uint8_t *reply, size_t len)
{
	const size_t most = addresses->count + DNS_ADDRESSES_MAX / 2;
	ns_msg handle;
	ns_rr record;

	if (most > DNS_ADDRESSES_MAX || !open_message(reply, len, &handle))
		return;
	for (int i = 0; addresses->count < most && ns_parserr(&handle, ns_s_an, i, &record) == 0;
	     i++) {
		addresses->ttl = record.ttl < addresses->ttl ? record.ttl : addresses->ttl;
		addresses->count += read_address(&record, &addresses->items[addresses->count]);
	}
}
