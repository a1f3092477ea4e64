/*
 * The ledger is read, and then each run is looked for. One that changes in between can look wrong,
 * so what looks wrong is judged again after the ledger has been read on.
 */
#include <errno.h>
#include <fcntl.h>

#include "audit/audit.h"
#include "audit/kept_heads.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"
#include "evidence/ledger.h"
#include "evidence/ledger_pending.h"
#include "evidence/verify.h"
#include "upload/ledger_store.h"

/* A run changes twice after it is armed. */
#define ROUNDS 3

struct judgement {
	bool is_wrong;
	enum audit_problem problem;
	enum audit_count count; /* AUDIT_COUNTS for none */
	char text[900];
};

static struct judgement fine(enum audit_count count)
{
	return (struct judgement){ .count = count };
}

printf_like(2, 3) static struct judgement wrong(enum audit_problem problem, const char *fmt, ...)
{
	struct judgement j = { true, problem };

	FORMAT_INTO(j.text, fmt);
	return j;
}

void audit_local_init(struct local_audit *l, const struct audit *audit)
{
	*l = (struct local_audit){ audit };
	chain_init(&l->chain, "", audit->ring);
	l->chain.must_be_in_order = true;
}

/* An entry gets its line before it stops being pending, so this order misses none. */
static int read_on(struct local_audit *l, struct err *e)
{
	scoped_free struct ledger_entry *entries = NULL;
	scoped_free char *path = ledger_path(l->audit->spool, LEDGER_FILE);

	if (ledger_pending_list(l->audit->spool, SIZE_MAX, &entries, &l->pending, e) < 0)
		return -1;
	for (size_t i = 0; i < l->pending; i++)
		chain_add_pending(&l->chain, &entries[i]);
	scoped_fd int fd = io_open_plain(AT_FDCWD, path);

	if (fd >= 0)
		return ledger_each_line(fd, &l->offset, chain_add_line, &l->chain, e);
	if (errno == EINVAL || errno == ELOOP || errno == ENOTDIR)
		l->chain.unreadable = 1;
	else if (errno != ENOENT)
		return err_set(e, errno, "cannot read %s", path);
	return 0;
}

int audit_local_read(struct local_audit *l, struct err *e)
{
	const bool is_first = !l->is_read;

	l->is_read = true;
	if (read_on(l, e) < 0)
		return -1;
	if (!is_first || !chain_restart(&l->chain))
		return 0;
	l->offset = 0;
	return read_on(l, e);
}

static struct judgement judge_absent(const struct run_record *r)
{
	if (r->is_deleted)
		return fine(COUNT_EXPIRED);
	if (r->is_sealed)
		return wrong(AUDIT_REMOVED, "was removed outside retention; its hash was %.16s",
			     r->bundle.hex);
	if (r->armed && !r->is_discarded)
		return wrong(AUDIT_NEVER_SEALED,
			     "was armed and never sealed, and its bundle is gone");
	return fine(AUDIT_COUNTS);
}

static struct judgement judge_unsigned(const struct local_audit *l, const struct run_record *r,
				       enum item_state state)
{
	if (r->is_sealed && !r->is_deleted)
		return wrong(AUDIT_REPLACED, "was sealed, and has lost its signature");
	if (r->is_deleted)
		return fine(COUNT_EXPIRED);
	if (state == ITEM_OPEN && (!r->armed || l->audit->is_live(l->audit->spool, r->run.name)))
		return fine(COUNT_OPEN);
	if (!r->armed)
		return fine(COUNT_BEFORE_LEDGER);
	return wrong(AUDIT_NEVER_SEALED, "was armed and never sealed%s",
		     state == ITEM_OPEN ? "; its run died, and 'tapwitness cleanup' seals it" : "");
}

static void note_head_of(struct local_audit *l, const struct run_record *r, const json_t *manifest)
{
	const struct ledger_head head =
		ledger_head_of(json_object_get(manifest, BUNDLE_LEDGER_HEAD));
	scoped_free char *witness = text_format("the bundle %s", item_format(&r->run).text);

	chain_note_head(&l->chain, &head, witness);
}

static struct judgement judge_unlisted(struct local_audit *l, const struct run_record *r)
{
	const struct spool *spool = l->audit->spool;
	scoped_json json_t *manifest = item_manifest(spool, &r->run);
	const json_t *head = json_object_get(manifest, BUNDLE_LEDGER_HEAD);

	/* It is being sealed, or salvage will add its line. */
	if (spool_is_open(spool, r->run.name, r->run.run.text))
		return fine(COUNT_OPEN);
	if (!r->armed && !head)
		return fine(COUNT_BEFORE_LEDGER);
	if (!r->armed && keyring_find(l->audit->own, json_get_text(manifest, "key_sha256")) < 0 &&
	    !text_equal(json_get_text(head, "ledger"), l->chain.id))
		return fine(COUNT_FOREIGN);
	note_head_of(l, r, manifest);
	return wrong(AUDIT_UNLISTED, "is sealed, but the ledger has no line for that");
}

/* The ledger vouches for the list of hashes, so the bundle's own signature adds nothing. */
static struct judgement judge_sealed(struct local_audit *l, const struct run_record *r)
{
	scoped_bundle_ref struct bundle_ref ref = item_ref(l->audit->spool, &r->run);
	scoped_verification struct verification verification = { 0 };
	struct err e;

	if (verify_bundle(&ref, NULL, VERIFY_NAMES, &verification, &e) < 0)
		return wrong(AUDIT_UNCHECKED, "%s", e.text);
	if (verification.hash.hex[0] && !text_equal(verification.hash.hex, r->bundle.hex))
		return wrong(AUDIT_REPLACED,
			     "was replaced: its hash is %.16s, and was %.16s at its seal",
			     verification.hash.hex, r->bundle.hex);
	if (verification_require_intact(&verification, &e) < 0)
		return wrong(AUDIT_REPLACED, "was changed: %s", e.text);
	note_head_of(l, r, verification.manifest);
	return fine(COUNT_PRESENT);
}

static struct judgement judge(struct local_audit *l, const struct run_record *r)
{
	const enum item_state state = item_state(l->audit->spool, &r->run);

	if (r->has_two_hashes)
		return wrong(AUDIT_REPLACED, "was replaced: the ledger has two hashes for it");
	if (state == ITEM_ABSENT)
		return judge_absent(r);
	if (state != ITEM_SEALED)
		return judge_unsigned(l, r, state);
	return r->is_sealed ? judge_sealed(l, r) : judge_unlisted(l, r);
}

static int add_run(void *chain, const struct item *run, struct err *e)
{
	(void)e;
	chain_run(chain, run);
	return 0;
}

static int judge_runs(struct local_audit *l, struct audit_result *result, struct err *e)
{
	scoped_free const struct run_record **open = NULL;
	size_t count = 0;

	if (item_each(l->audit->spool, AREA_EVIDENCE, add_run, &l->chain, e) < 0)
		return -1;
	map_each(&l->chain.runs, const struct run_record, record)
		APPEND(open, count, record);
	for (int round = 1; count; round++) {
		size_t left = 0;

		if (audit_local_read(l, e) < 0)
			return -1;
		for (size_t i = 0; i < count; i++) {
			const struct judgement j = judge(l, open[i]);

			if (j.is_wrong && round < ROUNDS)
				open[left++] = open[i];
			else if (j.is_wrong)
				audit_add_for_run(result, j.problem, l->chain.id, &open[i]->run,
						  j.text);
			else if (j.count < AUDIT_COUNTS)
				result->counts[j.count]++;
		}
		count = left;
	}
	return 0;
}

static void note_stored(void *chain, const struct ledger_head *head, const char *location)
{
	(void)location;
	chain_note_head(chain, head, "the receipt of an upload");
}

static int add_stamps(struct local_audit *l, struct err *e)
{
	scoped_free struct ledger_head *heads = NULL;
	size_t count;

	if (stamp_list(l->audit->spool, &heads, &count, e) < 0 || audit_local_read(l, e) < 0)
		return -1;
	for (size_t i = 0; i < count; i++) {
		scoped_buffer struct buffer stamp = { 0 };
		X509_STORE *trust = l->audit->trust;

		if (trust && stamp_read(l->audit->spool, &heads[i], &stamp, e) < 0) {
			audit_add_for_ledger(&l->chain.found, AUDIT_UNCHECKED, l->chain.id, "%s",
					     e->text);
			trust = NULL;
		}
		chain_add_stamp(&l->chain, &heads[i], &stamp, trust);
	}
	return 0;
}

/* Every head is taken before the last reading of the ledger, which then cannot be behind it. */
int audit_local_finish(struct local_audit *l, struct audit_result *result, struct err *e)
{
	const struct ledger_head saved = ledger_saved_head(l->audit->spool);

	if (audit_local_read(l, e) < 0 || judge_runs(l, result, e) < 0 ||
	    kept_heads_each(l->audit->spool, LEDGER_RECEIPTS, note_stored, &l->chain, e) < 0 ||
	    add_stamps(l, e) < 0)
		return -1;
	chain_note_head(&l->chain, &saved, SPOOL_LEDGER "/head");
	chain_finish(&l->chain, result);
	return 0;
}
