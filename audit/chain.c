#include "audit/chain.h"

#include <inttypes.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/key_rotation.h"
#include "evidence/signed_json.h"

struct chain_line {
	uint64_t seq;
	struct digest hash;
	struct digest previous;
};

struct later_head {
	struct ledger_head head;
	char witness[160];
};

#define PROBLEM(chain, problem, ...)                                                               \
	audit_add_for_ledger(&(chain)->found, problem, (chain)->id, __VA_ARGS__)

void chain_init(struct ledger_chain *c, const char *id, const struct keyring *ring)
{
	*c = (struct ledger_chain){ .lines = { sizeof(struct chain_line) },
				    .runs = { sizeof(struct run_record) },
				    .retired = { sizeof(uint64_t) },
				    .heads = { sizeof(struct later_head) },
				    .stamped = NEVER };
	TEXT_PUT(c->id, "%s", id);
	keyring_copy(&c->ring, ring);
	audit_result_init(&c->found);
}

void chain_free(struct ledger_chain *c)
{
	keyring_free(&c->ring);
	audit_result_free(&c->found);
	map_free(&c->lines);
	map_free(&c->runs);
	map_free(&c->retired);
	map_free(&c->heads);
	free(c->ages);
}

static struct chain_line *line_at(const struct ledger_chain *c, uint64_t seq)
{
	return map_find(&c->lines, &seq, sizeof(seq));
}

struct run_record *chain_run(struct ledger_chain *c, const struct item *run)
{
	struct run_record *record = map_add_text(&c->runs, item_format(run).text, NULL);

	record->run = *run;
	return record;
}

static void apply(struct ledger_chain *c, const struct ledger_entry *entry, uint64_t seq)
{
	struct run_record *r = chain_run(c, &entry->run);

	if (r->bundle.hex[0] && entry->bundle.hex[0])
		r->has_two_hashes |= !text_equal(r->bundle.hex, entry->bundle.hex);
	else if (entry->bundle.hex[0])
		r->bundle = entry->bundle;
	if (entry->event == LEDGER_ARMED && !r->armed) {
		r->armed = seq ? seq : UINT64_MAX;
		r->armed_at = entry->time;
	}
	if (entry->event == LEDGER_SEALED && !r->sealed) {
		r->is_sealed = true;
		r->sealed = seq;
		r->ended = entry->time;
		r->failed = entry->failed;
	}
	if (entry->event == LEDGER_DELETED) {
		r->is_deleted = true;
		r->deleted = seq;
	}
	r->is_discarded |= entry->event == LEDGER_DISCARDED;
}

void chain_add_pending(struct ledger_chain *c, const struct ledger_entry *entry)
{
	apply(c, entry, 0);
}

static int64_t age_in(const json_t *fields, const char *key)
{
	const uint64_t seconds = json_get_count(fields, key);

	return seconds && seconds < NEVER / SECOND ? (int64_t)seconds * SECOND : NEVER;
}

static void report_some(struct ledger_chain *c, uint64_t *count, const char *what)
{
	if (*count)
		PROBLEM(c, AUDIT_DAMAGED,
			"after line %" PRIu64 ", the ledger has %" PRIu64 " line%s %s", c->last.seq,
			*count, text_plural(*count), what);
	*count = 0;
}

static void report_unbelieved(struct ledger_chain *c)
{
	report_some(c, &c->unreadable, "that cannot be read");
	report_some(c, &c->wrongly_signed,
		    "with a wrong signature, or by a key that had been replaced");
	report_some(c, &c->by_unknown_key, "that no trusted key signed");
}

static bool is_retired(const struct ledger_chain *c, const char *fingerprint, uint64_t seq)
{
	const uint64_t *from = map_find_text(&c->retired, fingerprint);

	return from && seq > *from;
}

/* Whoever has stolen a key that was replaced can sign a rotation of their own with it. */
static void follow_keys(struct ledger_chain *c, const struct ledger_line *line)
{
	scoped_json json_t *rotations = json_build("[]");

	json_each_item(json_object_get(line->fields, KEY_ROTATIONS), i, statement) {
		scoped_key EVP_PKEY *old = key_rotation_old(statement);

		if (old && !is_retired(c, key_fingerprint(old).hex, line->head.seq))
			json_push(rotations, json_incref(statement));
	}
	keyring_follow(&c->ring, rotations);
}

/* Goes back from the key of a line that is believed, through those that it has replaced. */
static void retire_keys(struct ledger_chain *c, const struct ledger_line *line, int signer)
{
	const json_t *rotations = json_object_get(line->fields, KEY_ROTATIONS);
	struct digest later = c->ring.fingerprints[signer];

	for (size_t i = json_array_size(rotations); i-- > 0;) {
		json_t *statement = json_array_get(rotations, i);
		scoped_key EVP_PKEY *old = key_rotation_old(statement);
		scoped_key EVP_PKEY *fresh = key_rotation_new(statement);
		bool is_first;

		if (!old || !fresh || !text_equal(key_fingerprint(fresh).hex, later.hex) ||
		    !signed_json_is_by(statement, old))
			continue;
		later = key_fingerprint(old);
		uint64_t *from = map_add_text(&c->retired, later.hex, &is_first);

		*from = is_first ? line->head.seq : *from;
		if (keyring_find(&c->ring, later.hex) >= 0)
			continue;
		keyring_add_key(&c->ring, c->ring.paths.items[signer], old);
		c->has_earlier_keys = true;
	}
}

static bool is_believed(struct ledger_chain *c, const struct ledger_line *line)
{
	const char *signer = json_get_text(line->fields, "key_sha256");

	if (keyring_find(&c->ring, signer) < 0)
		follow_keys(c, line);
	const int key = keyring_find(&c->ring, signer);

	if (key < 0) {
		c->by_unknown_key++;
		c->has_unknown_key = true;
		return false;
	}
	if (is_retired(c, signer, line->head.seq) ||
	    !signed_json_is_by(line->fields, c->ring.keys[key])) {
		c->wrongly_signed++;
		return false;
	}
	retire_keys(c, line, key);
	return true;
}

bool chain_restart(struct ledger_chain *c)
{
	struct ledger_chain old = *c;

	if (!c->has_unknown_key || !c->has_earlier_keys)
		return false;
	chain_init(c, old.id, &old.ring);
	c->must_be_in_order = old.must_be_in_order;
	chain_free(&old);
	return true;
}

static void keep_line(struct ledger_chain *c, const struct ledger_line *line)
{
	const uint64_t seq = line->head.seq;
	struct chain_line *kept = map_add(&c->lines, &seq, sizeof(seq), NULL);

	*kept = (struct chain_line){ seq, line->head.hash };
	TEXT_PUT(kept->previous.hex, "%s", json_get_text(line->fields, "previous"));
	if (c->lines.count == 1) {
		c->first_time = line->entry.time;
		TEXT_PUT(c->first_key.hex, "%s", json_get_text(line->fields, "key_sha256"));
	}
	if (seq < c->last.seq)
		return;
	c->last = line->head;
	c->last_time = line->entry.time;
	TEXT_PUT(c->last_key.hex, "%s", json_get_text(line->fields, "key_sha256"));
	TEXT_PUT(c->host, "%s", json_get_text(line->fields, "host"));
}

/* After a fork every line differs, so they make one problem. */
static void note_fork(struct ledger_chain *c, uint64_t seq, const char *witness)
{
	if (!c->forks++)
		TEXT_PUT(c->first_fork, "%s has another line %" PRIu64, witness, seq);
}

static void note_retention(struct ledger_chain *c, const struct ledger_line *line)
{
	const char *store = json_get_text(line->fields, "store_sha256");

	APPEND(c->ages, c->age_count,
	       (struct stated_ages){ line->head.seq,
				     { age_in(line->fields, "raw_seconds"),
				       age_in(line->fields, "failed_seconds") } });
	if (!text_equal(store, c->store.hex))
		c->store_since = line->head.seq;
	TEXT_PUT(c->store.hex, "%s", store);
}

int chain_add_line(void *chain, const char *text, size_t len, struct err *e)
{
	struct ledger_chain *c = chain;
	scoped_ledger_line struct ledger_line line = { 0 };

	(void)e;
	if (!ledger_line_parse(text, len, &line) ||
	    (c->id[0] && !text_equal(c->id, line.head.id))) {
		c->unreadable++;
		return 0;
	}
	const struct chain_line *twin = line_at(c, line.head.seq);
	const bool is_repeat = twin && text_equal(twin->hash.hex, line.head.hash.hex);

	if (!is_repeat && !is_believed(c, &line))
		return 0;
	TEXT_PUT(c->id, "%s", line.head.id);
	report_unbelieved(c);
	if (twin && !is_repeat)
		note_fork(c, line.head.seq, "it also");
	else if (c->must_be_in_order && line.head.seq <= c->last.seq)
		PROBLEM(c, AUDIT_DAMAGED, "the ledger has line %" PRIu64 " after line %" PRIu64,
			line.head.seq, c->last.seq);
	if (!twin)
		keep_line(c, &line);
	if (!is_repeat && line.entry.event < LEDGER_KEY_ROTATED)
		apply(c, &line.entry, line.head.seq);
	if (!is_repeat && line.entry.event == LEDGER_RETENTION)
		note_retention(c, &line);
	return 0;
}

/* Returns whether the chain has a line with that number. */
static bool compare_head(struct ledger_chain *c, const struct ledger_head *head,
			 const char *witness)
{
	const struct chain_line *line = text_equal(head->id, c->id) ? line_at(c, head->seq) : NULL;

	if (line && !text_starts(line->hash.hex, head->hash.hex))
		note_fork(c, head->seq, witness);
	return line;
}

void chain_note_head(struct ledger_chain *c, const struct ledger_head *head, const char *witness)
{
	if (!head->seq || compare_head(c, head, witness))
		return;
	struct later_head *latest = map_add_text(&c->heads, head->id, NULL);

	if (head->seq <= latest->head.seq)
		return;
	*latest = (struct later_head){ *head };
	TEXT_PUT(latest->witness, "%s", witness);
}

void chain_add_stamp(struct ledger_chain *c, const struct ledger_head *head,
		     const struct buffer *stamp, X509_STORE *trust)
{
	const struct chain_line *line = line_at(c, head->seq);
	struct ledger_head named = *head;
	struct err why;
	int64_t time;

	TEXT_PUT(named.id, "%s", c->id);
	chain_note_head(c, &named, "a time stamp");
	if (!trust || !line || !text_starts(line->hash.hex, head->hash.hex))
		return;
	if (stamp_check(stamp, trust, &line->hash, NULL, &time, &why) < 0)
		PROBLEM(c, AUDIT_DAMAGED, "the time stamp of line %" PRIu64 " does not hold: %s",
			head->seq, why.text);
	else if (c->stamped == NEVER || time > c->stamped)
		c->stamped = time;
}

/* The first statement also stands for the time before it. */
int64_t chain_shortest_age(const struct ledger_chain *c, const struct run_record *record,
			   int64_t otherwise)
{
	int64_t shortest = c->age_count ? NEVER : otherwise;

	for (size_t i = 0; i < c->age_count; i++) {
		if (i + 1 == c->age_count || c->ages[i + 1].seq > record->sealed)
			shortest = clock_sooner(shortest, c->ages[i].ages[record->failed]);
	}
	return shortest;
}

static int compare_lines(const void *a, const void *b)
{
	return COMPARE((*(const struct chain_line *const *)a)->seq,
		       (*(const struct chain_line *const *)b)->seq);
}

static void check_links(struct ledger_chain *c)
{
	scoped_free const struct chain_line **sorted =
		mem_zeroed(c->lines.count + 1, sizeof(*sorted));
	size_t count = 0;

	map_each(&c->lines, const struct chain_line, line)
		sorted[count++] = line;
	qsort(sorted, count, sizeof(*sorted), compare_lines);
	for (size_t i = 0; i < count; i++) {
		const struct chain_line *line = sorted[i];
		const uint64_t expected = i ? sorted[i - 1]->seq + 1 : 1;

		if (line->seq == expected + 1)
			PROBLEM(c, AUDIT_CUT, "the ledger was cut: it lacks line %" PRIu64,
				expected);
		else if (line->seq > expected)
			PROBLEM(c, AUDIT_CUT,
				"the ledger was cut: it lacks lines %" PRIu64 " to %" PRIu64,
				expected, line->seq - 1);
		else if (!text_equal(line->previous.hex, i ? sorted[i - 1]->hash.hex : ""))
			PROBLEM(c, AUDIT_FORKED,
				"the ledger was forked: line %" PRIu64
				" follows another line than the one before it",
				line->seq);
	}
}

static void check_heads(struct ledger_chain *c)
{
	map_each(&c->heads, const struct later_head, later) {
		const struct ledger_head *head = &later->head;

		if (compare_head(c, head, later->witness))
			continue;
		if (!text_equal(head->id, c->id) || !c->last.seq)
			audit_add_for_ledger(&c->found, AUDIT_CUT, head->id,
					     "a whole ledger is missing, whose line %" PRIu64
					     " is named by %s",
					     head->seq, later->witness);
		else if (head->seq > c->last.seq)
			PROBLEM(c, AUDIT_CUT,
				"the ledger was cut: it ends at line %" PRIu64
				", but %s names line %" PRIu64,
				c->last.seq, later->witness, head->seq);
	}
}

void chain_finish(struct ledger_chain *c, struct audit_result *result)
{
	report_unbelieved(c);
	check_links(c);
	check_heads(c);
	if (c->forks == 1)
		PROBLEM(c, AUDIT_FORKED, "the ledger was forked: %s", c->first_fork);
	else if (c->forks)
		PROBLEM(c, AUDIT_FORKED, "the ledger was forked: %s, and %" PRIu64 " more %s",
			c->first_fork, c->forks - 1,
			text_agreeing(c->forks - 1, "differs", "differ"));
	if (c->last.seq)
		json_push(c->found.ledgers,
			  json_build("{ss so so ss so so}", "ledger", c->id, "host",
				     json_text(c->host), "lines", json_count(c->last.seq), "sha256",
				     c->last.hash.hex, "time", json_time(c->last_time), "stamped",
				     json_time(c->stamped)));
	audit_result_take(result, &c->found);
}
