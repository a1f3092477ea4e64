#include "evidence/stamp.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ts.h>
#include <sys/random.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/ledger.h"

#define HASH_SIZE (DIGEST_HEX_LEN / 2)
#define BAD_STAMPS_MAX 100

X509_STORE *stamp_trust_load(const char *ca_file, struct err *e)
{
	X509_STORE *trust = mem_must(X509_STORE_new());

	if (access(ca_file, R_OK) < 0)
		err_usage(e, "cannot read the ca_file %s of [timestamp]: %s", ca_file,
			  strerror(errno));
	else if (X509_STORE_load_file(trust, ca_file) != 1)
		err_usage(e, "the ca_file %s of [timestamp] has no certificate in PEM form",
			  ca_file);
	else
		return trust;
	X509_STORE_free(trust);
	return NULL;
}

void stamp_trust_free(X509_STORE **trust)
{
	X509_STORE_free(*trust);
	*trust = NULL;
}

char *stamp_path_of(const struct ledger_head *head)
{
	return text_format(LEDGER_STAMPS "/%s" STAMP_SUFFIX, ledger_head_name(head).text);
}

bool stamp_parse_name(const char *name, struct ledger_head *head)
{
	const char *rest = ledger_head_parse_name(name, head);

	return rest && text_equal(rest, STAMP_SUFFIX);
}

int stamp_list(const struct spool *spool, struct ledger_head **heads, size_t *count, struct err *e)
{
	scoped_free char *folder = ledger_path(spool, LEDGER_STAMPS);
	scoped_names struct names files = { 0 };
	struct ledger_head head = { 0 };

	*heads = NULL;
	*count = 0;
	if (io_list(AT_FDCWD, folder, &files) < 0 && errno != ENOENT && errno != ENOTDIR)
		return err_set(e, errno, "cannot list %s", folder);
	for (size_t i = 0; i < files.count; i++) {
		if (stamp_parse_name(files.items[i], &head))
			APPEND(*heads, *count, head);
	}
	return 0;
}

int stamp_read(const struct spool *spool, const struct ledger_head *head, struct buffer *stamp,
	       struct err *e)
{
	scoped_free char *file = stamp_path_of(head);
	scoped_free char *path = ledger_path(spool, file);

	stamp->data = io_slurp_at(AT_FDCWD, path, STAMP_MAX, &stamp->len);
	return stamp->data ? 0 : err_set(e, errno, "cannot read %s", path);
}

int stamp_request(const struct digest *hash, struct buffer *request, uint64_t *nonce, struct err *e)
{
	TS_REQ *query = mem_must(TS_REQ_new());
	TS_MSG_IMPRINT *imprint = TS_REQ_get_msg_imprint(query);
	ASN1_INTEGER *number = mem_must(ASN1_INTEGER_new());
	uint8_t bytes[HASH_SIZE];
	uint8_t *der = NULL;
	const bool filled = getrandom(nonce, sizeof(*nonce), 0) == sizeof(*nonce) &&
			    OPENSSL_hexstr2buf_ex(bytes, sizeof(bytes), NULL, hash->hex, '\0') &&
			    X509_ALGOR_set0(TS_MSG_IMPRINT_get_algo(imprint),
					    OBJ_nid2obj(NID_sha256), V_ASN1_NULL, NULL) &&
			    TS_MSG_IMPRINT_set_msg(imprint, bytes, sizeof(bytes)) &&
			    TS_REQ_set_version(query, 1) &&
			    ASN1_INTEGER_set_uint64(number, *nonce) &&
			    TS_REQ_set_nonce(query, number) && TS_REQ_set_cert_req(query, 1);
	const int len = filled ? i2d_TS_REQ(query, &der) : -1;

	if (len > 0)
		buffer_add(request, der, (size_t)len);
	OPENSSL_free(der);
	ASN1_INTEGER_free(number);
	TS_REQ_free(query);
	return len > 0 ? 0 : err_set(e, 0, "OpenSSL cannot make a request for a time stamp");
}

static bool is_about(TS_TST_INFO *info, const struct digest *hash)
{
	TS_MSG_IMPRINT *imprint = TS_TST_INFO_get_msg_imprint(info);
	const ASN1_OCTET_STRING *bytes = TS_MSG_IMPRINT_get_msg(imprint);
	const ASN1_OBJECT *algorithm;
	struct digest stamped;

	X509_ALGOR_get0(&algorithm, NULL, NULL, TS_MSG_IMPRINT_get_algo(imprint));
	if (OBJ_obj2nid(algorithm) != NID_sha256 || ASN1_STRING_length(bytes) != HASH_SIZE)
		return false;
	text_hex(stamped.hex, ASN1_STRING_get0_data(bytes), HASH_SIZE);
	return text_equal(stamped.hex, hash->hex);
}

static bool has_nonce(const TS_TST_INFO *info, uint64_t nonce)
{
	const ASN1_INTEGER *number = TS_TST_INFO_get_nonce(info);
	uint64_t given;

	return number && ASN1_INTEGER_get_uint64(&given, number) == 1 && given == nonce;
}

static int distrust(struct err *e)
{
	const char *detail = NULL;
	const unsigned long code = ERR_peek_last_error_data(&detail, NULL);
	const char *reason = detail && *detail ? detail : ERR_reason_error_string(code);
	scoped_free char *shown = text_escape(reason ? reason : "no reason given");

	ERR_clear_error();
	return err_set(e, 0, "no authority in ca_file signed it (%.200s)", shown);
}

static int check_reply(TS_RESP *reply, X509_STORE *trust, const struct digest *hash,
		       const uint64_t *nonce, int64_t *time, struct err *e)
{
	const long status =
		ASN1_INTEGER_get(TS_STATUS_INFO_get0_status(TS_RESP_get_status_info(reply)));
	TS_TST_INFO *info = TS_RESP_get_tst_info(reply);
	struct tm parts;

	if (!info || (status != TS_STATUS_GRANTED && status != TS_STATUS_GRANTED_WITH_MODS))
		return err_as(e, STATUS_LATER, "the authority refused it, with the status %ld",
			      status);
	const time_t seconds =
		ASN1_TIME_to_tm(TS_TST_INFO_get_time(info), &parts) == 1 ? timegm(&parts) : -1;

	if (seconds < 0 || seconds >= NEVER / SECOND)
		return err_set(e, 0, "it has no valid time");
	X509_VERIFY_PARAM_set_time(X509_STORE_get0_param(trust), seconds);
	if (TS_RESP_verify_signature(TS_RESP_get_token(reply), NULL, trust, NULL) != 1)
		return distrust(e);
	if (!is_about(info, hash))
		return err_set(e, 0, "it is the stamp of something else");
	if (nonce && !has_nonce(info, *nonce))
		return err_set(e, 0, "it is the answer to another request");
	*time = seconds * SECOND;
	return 0;
}

int stamp_check(const struct buffer *stamp, X509_STORE *trust, const struct digest *hash,
		const uint64_t *nonce, int64_t *time, struct err *e)
{
	const uint8_t *at = (const uint8_t *)stamp->data;
	TS_RESP *reply = stamp->len ? d2i_TS_RESP(NULL, &at, (long)stamp->len) : NULL;
	const int result = reply ? check_reply(reply, trust, hash, nonce, time, e)
				 : err_as(e, STATUS_LATER, "it is not an RFC 3161 reply");

	TS_RESP_free(reply);
	ERR_clear_error();
	return result;
}

struct stamp_search {
	int stamps;
	X509_STORE *trust;
	const struct digest *bundle;
	struct ledger_head
		head; /* the last line that follows from the seal's; zeroed before that */
	int64_t *time;
	size_t bad;
	struct err why;
};

static bool holds(struct stamp_search *s)
{
	scoped_free char *name = text_format("%s" STAMP_SUFFIX, ledger_head_name(&s->head).text);
	scoped_buffer struct buffer stamp = { 0 };

	stamp.data = io_slurp_at(s->stamps, name, STAMP_MAX, &stamp.len);
	if (!stamp.data && errno == ENOENT)
		return false;
	if (!stamp.data)
		err_set(&s->why, errno, "cannot read it");
	else if (!s->trust)
		err_set(&s->why, 0, "it takes a ca_file in [timestamp] to check it");
	else if (stamp_check(&stamp, s->trust, &s->head.hash, NULL, s->time, &s->why) == 0)
		return true;
	err_wrap(&s->why, "%s", name);
	s->bad++;
	return false;
}

/* No signature is needed: the authority vouches for a line's hash, and that for all before it. */
static int follow_line(void *context, const char *text, size_t len, struct err *e)
{
	struct stamp_search *s = context;
	scoped_ledger_line struct ledger_line line = { 0 };

	(void)e;
	if (!memmem(text, len, s->head.seq ? s->head.hash.hex : s->bundle->hex, DIGEST_HEX_LEN) ||
	    !ledger_line_parse(text, len, &line))
		return 0;
	if (s->head.seq ? !text_equal(json_get_text(line.fields, "previous"), s->head.hash.hex)
			: !text_equal(line.entry.bundle.hex, s->bundle->hex))
		return 0;
	s->head = line.head;
	return holds(s) || s->bad == BAD_STAMPS_MAX;
}

int stamp_find(const char *folder, X509_STORE *trust, const struct digest *bundle, int64_t *time,
	       struct err *e)
{
	scoped_fd int dir = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	scoped_fd int stamps = dir < 0 ? -1 : io_open_dir(dir, LEDGER_STAMPS);
	scoped_fd int lines = stamps < 0 ? -1 : io_open_plain(dir, LEDGER_FILE);
	struct stamp_search s = { stamps, trust, bundle, .time = time };
	uint64_t offset = 0;

	*time = NEVER;
	if (lines < 0)
		return 0;
	if (ledger_each_line(lines, &offset, follow_line, &s, e) < 0)
		return -1;
	if (*time != NEVER || !s.bad)
		return *time != NEVER;
	*e = s.why;
	return -1;
}

char *stamp_folder_beside(const char *bundle)
{
	scoped_free char *real = realpath(bundle, NULL);

	return text_format("%s.ledger", real ? real : bundle);
}
