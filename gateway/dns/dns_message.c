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
#define RECORD_SIZE_MAX (NS_MAXCDNAME + NS_RRFIXEDSZ + UINT16_MAX)
#define NAMES_REMEMBERED 64
#define MAIL_PREFERENCE 10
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

/* A message that is being written. dn_comp remembers names by their place, so it must not move. */
struct writer {
	uint8_t bytes[NS_MAXMSG + RECORD_SIZE_MAX];
	size_t len;
	size_t records;
	uint8_t *names[NAMES_REMEMBERED];
};

static void add_bytes(struct writer *w, const void *bytes, size_t len)
{
	memcpy(w->bytes + w->len, bytes, len);
	w->len += len;
}

static void add16(struct writer *w, size_t value)
{
	ns_put16((unsigned int)value, w->bytes + w->len);
	w->len += NS_INT16SZ;
}

static bool add_name(struct writer *w, const char *name, bool compressed)
{
	const int len = dn_comp(name, w->bytes + w->len, NS_MAXCDNAME, compressed ? w->names : NULL,
				w->names + NAMES_REMEMBERED - 1);

	w->len += len > 0 ? (size_t)len : 0;
	return len > 0;
}

/* There is one writer, since a message is finished before the next is begun. */
static struct writer *write_head(const struct question *q, unsigned int flags)
{
	static struct writer writer;
	struct writer *w = &writer;

	w->len = w->records = 0;
	w->names[0] = w->bytes;
	w->names[1] = NULL;
	add16(w, q->id);
	add16(w, FLAG_RESPONSE | FLAG_RECURSION_THERE |
			 (q->wants_recursion ? FLAG_RECURSION_WANTED : 0) | flags);
	add_bytes(w, (const uint8_t[8]){ 0, 1 }, 8);
	if (!add_name(w, q->spelled, true))
		add_bytes(w, "", 1);
	add16(w, q->type);
	add16(w, q->class);
	return w;
}

static void finish(struct answer *answer, struct writer *w)
{
	ns_put16((unsigned int)w->records, w->bytes + ANSWER_COUNT_AT);
	buffer_clear(&answer->message);
	buffer_add(&answer->message, w->bytes, w->len);
}

void answer_start(struct answer *answer, const struct question *question, ns_rcode code)
{
	answer_free(answer);
	finish(answer, write_head(question, code));
}

/* Returns where its data will start, for end_record, or 0. */
static size_t begin_record(struct writer *w, const char *name, uint16_t type, uint32_t ttl)
{
	if (!add_name(w, name, true))
		return 0;
	add16(w, type);
	add16(w, ns_c_in);
	add16(w, ttl >> 16);
	add16(w, ttl & UINT16_MAX);
	add16(w, 0);
	return w->len;
}

static void end_record(struct writer *w, size_t start)
{
	ns_put16((unsigned int)(w->len - start), w->bytes + start - NS_INT16SZ);
	w->records++;
}

void answer_with_addresses(struct answer *answer, const struct question *question,
			   const struct addresses *addresses)
{
	struct writer *w = write_head(question, ns_r_noerror);

	answer_free(answer);
	for (const struct ip *ip = addresses->items; ip < addresses->items + addresses->count;
	     ip++) {
		const size_t start = begin_record(w, question->spelled, ns_t_a, addresses->ttl);

		if (!start)
			break;
		add_bytes(w, ip->bytes, ip_size(IP_V4));
		end_record(w, start);
		prefixes_add(&answer->addresses, prefix_single(ip));
	}
	finish(answer, w);
}

void answer_with_name(struct answer *answer, const struct question *question, const char *name,
		      uint32_t ttl)
{
	struct writer *w = write_head(question, ns_r_noerror);
	const size_t start = begin_record(w, question->spelled, question->type, ttl);

	if (question->type == ns_t_mx)
		add16(w, MAIL_PREFERENCE);
	if (!start || !add_name(w, name, true) || w->len > NS_PACKETSZ) {
		answer_start(answer, question, ns_r_noerror);
		return;
	}
	answer_free(answer);
	end_record(w, start);
	finish(answer, w);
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

static bool add_data(struct writer *w, const ns_msg *reply, const ns_rr *record, int name_at)
{
	char name[NS_MAXDNAME];

	if (name_at == NO_NAME) {
		add_bytes(w, record->rdata, record->rdlength);
		return true;
	}
	if (record->rdlength <= name_at ||
	    dn_expand(ns_msg_base(*reply), ns_msg_end(*reply), record->rdata + name_at, name,
		      sizeof(name)) != record->rdlength - name_at)
		return false;
	add_bytes(w, record->rdata, (size_t)name_at);
	/* RFC 2782 forbids it for a service's target. */
	return add_name(w, name, record->type != ns_t_srv);
}

static bool add_record(struct writer *w, const ns_msg *reply, const ns_rr *record)
{
	const size_t start = begin_record(w, record->name, record->type, record->ttl);

	if (!start || !add_data(w, reply, record, find_type(record->type)->name_at))
		return false;
	end_record(w, start);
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
	ns_msg handle;
	ns_rr record;

	if (!open_message(reply, len, &handle))
		return false;
	const ns_rcode code = (ns_rcode)ns_msg_getflag(handle, ns_f_rcode);
	struct writer *w = write_head(question, code);

	answer_free(answer);
	for (int i = 0; i < ns_msg_count(handle, ns_s_an) && w->len <= room; i++) {
		if (ns_parserr(&handle, ns_s_an, i, &record) < 0)
			return false;
		if (keeps(answer, policy, &record) && !add_record(w, &handle, &record))
			return false;
	}
	finish(answer, w->len > room ? write_head(question, FLAG_TRUNCATED | code) : w);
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
