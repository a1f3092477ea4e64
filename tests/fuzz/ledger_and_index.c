/* Ledgers, indexes and time stamps, which may come from a store; and the terms of a search. */
#include <openssl/evp.h>
#include <openssl/x509.h>

#include "audit/chain.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/signed_json.h"
#include "search/cache.h"
#include "tests/fuzz/targets.h"

static const struct spool *own_spool(void)
{
	static struct spool spool;
	struct err e;

	if (!spool.path)
		must(spool_init(&spool, fuzz_folder(), NULL, &e) == 0 &&
		     spool_prepare(&spool, &e) == 0);
	return &spool;
}

/* Each line is fed as it is, and then signed, so that what follows the signature is reached. */
static void fuzz_ledger(struct cursor input)
{
	struct err e;
	scoped_key EVP_PKEY *key = key_load_host(own_spool(), &e);
	scoped_free char *text = fuzz_text(input);
	scoped_keyring struct keyring ring = { 0 };
	scoped_audit_result struct audit_result result;
	struct ledger_chain chain;
	scoped_fd int fd = fuzz_file(input);
	uint64_t offset = 0;

	keyring_add_own(&ring, own_spool());
	audit_result_init(&result);
	chain_init(&chain, "", &ring);
	must(ledger_each_line(fd, &offset, chain_add_line, &chain, &e) == 0 && !chain.last.seq);
	for (char *rest = text; rest;) {
		scoped_json json_t *fields = json_loads(strsep(&rest, "\n"), 0, NULL);

		if (!json_is_object(fields))
			continue;
		json_put(fields, "key_sha256", json_text(ring.fingerprints[0].hex));
		must(signed_json_sign(fields, key, &e) == 0);
		scoped_free char *line = json_line(fields);

		must(chain_add_line(&chain, line, strlen(line), &e) == 0);
	}
	map_each(&chain.runs, const struct run_record, record)
		must(chain_shortest_age(&chain, record, 1) > 0);
	chain_finish(&chain, &result);
	chain_free(&chain);
}

static void count_match(void *count, const struct match *match)
{
	(void)match;
	++*(size_t *)count;
}

/* As a whole file, and as the rows that a subverted decoder adds to a sound first one. */
static void fuzz_index(struct cursor input)
{
	const struct item item = { AREA_EVIDENCE, "vm", { "20010101T000000Z-00000000" } };
	struct index_name name = index_name_of(&item, INDEX_SUFFIX);
	scoped_keyring struct keyring ring = { 0 };
	scoped_free char *rows = fuzz_text(input);
	scoped_free char *lines = text_format(
		"{\"run\":\"%s\",\"format\":1,\"kind\":\"label\",\"value\":\"a=b\"}\n%s",
		item_format(&item).text, rows);
	struct index_signer signer;
	struct err e;
	struct cache cache = { libsqlite_load(&e), .path = text_copy(":memory:"), .lock = -1 };
	struct search_term term;
	size_t matches = 0;

	must(index_check(rows, input.left, &ring, &signer) != INDEX_TRUSTED);
	must(cache_open(&cache, false, &e) == 0 && term_parse("a=b", &term, &e) == 0);
	must(cache_add(&cache, &(struct index_entry){ name.text }, &item, &signer, lines, &e) == 1);
	must(cache_follow_keys(&cache, &ring, &e) == 0 && !ring.paths.count);
	must(cache_find(&cache, &term, 1, true, &e) == 0);
	must(cache_each_match(&cache, count_match, &matches, &e) == 0 && matches == 1);
	term_free(&term);
	cache_close(&cache);
}

static void fuzz_stamp(struct cursor input)
{
	scoped_stamp_trust X509_STORE *nobody = X509_STORE_new();
	scoped_buffer struct buffer stamp = { 0 };
	const struct digest hash = digest_of("", 0);
	struct err e;
	int64_t time;

	buffer_add(&stamp, input.at, input.left);
	must(stamp_check(&stamp, nobody, &hash, NULL, &time, &e) < 0 &&
	     !strpbrk(e.text, "\r\n\x1b"));
}

static void fuzz_term(struct cursor input)
{
	scoped_free char *text = fuzz_text(input);
	struct ledger_head head;
	struct item item;
	struct search_term term;
	struct err e;

	if (term_parse(text, &term, &e) == 0)
		must(term.low ? strcmp(term.low, term.high) < 0 : term.exact != NULL);
	term_free(&term);
	if (index_name_parse(text, &item))
		must(name_is_valid(item.name) && !strstr(text, "/."));
	if (stamp_parse_name(text, &head))
		must(text_starts(text, ledger_head_name(&head).text));
}

const struct target_entry record_targets[] = {
	{ "ledger", fuzz_ledger },
	{ "index", fuzz_index },
	{ "stamp", fuzz_stamp },
	{ "term", fuzz_term },
	{ 0 },
};
