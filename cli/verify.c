#include <stdio.h>

#include "agent/host/run_lock.h"
#include "cli/trust.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/addendum.h"
#include "evidence/capture_facts.h"
#include "evidence/gaps.h"
#include "evidence/ledger.h"
#include "evidence/stamp.h"
#include "evidence/verify.h"

struct dating {
	int64_t before; /* or NEVER */
	bool has_failed;
	struct err why;
};

static struct dating date_bundle(const struct call *call, const char *path,
				 const struct verification *verification)
{
	const char *ca_file = call->config.timestamp.ca_file;
	scoped_free char *own = ledger_path(&call->spool, "");
	scoped_free char *beside = stamp_folder_beside(path);
	struct dating d = { NEVER };

	if (json_array_size(verification->problems))
		return d;
	scoped_stamp_trust X509_STORE *trust = ca_file ? stamp_trust_load(ca_file, &d.why) : NULL;
	int found = ca_file && !trust
			    ? -1
			    : stamp_find(beside, trust, &verification->hash, &d.before, &d.why);

	if (!found)
		found = stamp_find(own, trust, &verification->hash, &d.before, &d.why);
	d.has_failed = found < 0;
	return d;
}

static void print_dating(const struct call *call, const struct dating *d)
{
	if (d->before != NEVER)
		printf("time stamp    existed before %s\n", clock_format_brief(d->before).text);
	else if (d->has_failed)
		printf("time stamp    NOT CONFIRMED: %s\n", d->why.text);
	else if (call->config.timestamp.ca_file)
		printf("time stamp    none\n");
}

static void print_json(const char *path, const char *key_path, const EVP_PKEY *key,
		       const struct verification *verification, const struct dating *dating)
{
	const json_t *manifest = verification->manifest;
	scoped_json json_t *out = json_build(
		"{so sb so ss so sO so sO?}", "path", json_text(path), "intact",
		!json_array_size(verification->problems), "key", json_text(key_path), "key_sha256",
		key_fingerprint(key).hex, "sha256",
		json_text(verification->hash.hex[0] ? verification->hash.hex : NULL), "problems",
		verification->problems, "completeness",
		json_text(manifest ? completeness_name(completeness_of(manifest)) : NULL), "gaps",
		json_object_get(manifest, "gaps"));

	json_merge(out, json_build("{sO? sO? sO?}", "completeness_basis",
				   json_object_get(manifest, "completeness_basis"), "filter",
				   json_object_get(manifest, "filter"), "snaplen",
				   json_object_get(manifest, "snaplen")));
	json_merge(out,
		   json_build("{ss? so}", "capture", manifest ? capture_mode(manifest) : NULL,
			      "frames_held",
			      manifest ? frames_held_json(frames_held_in(manifest)) : json_null()));
	json_put(out, "signed_by",
		 json_text(verification->signed_by.hex[0] ? verification->signed_by.hex : NULL));
	json_put(out, "existed_before", json_time(dating->before));
	json_put(out, "stamp_problem", json_text(dating->has_failed ? dating->why.text : NULL));
	json_put(out, "in_store", json_incref(verification->in_store));
	json_put(out, "addenda", json_incref(verification->addenda));
	cli_print_json(out);
}

static void print_text(const char *path, const char *key_path, const EVP_PKEY *key,
		       const struct verification *verification)
{
	scoped_free char *held = frames_held_describe(frames_held_in(verification->manifest));
	const size_t in_store = json_array_size(verification->in_store);
	const unsigned int snaplen =
		(unsigned int)json_get_count(verification->manifest, "snaplen");

	printf("bundle        ");
	cli_print_field(path, 0);
	printf("\ntrusted key   ");
	cli_print_field(key_path, 0);
	printf(" (SHA-256 %.16s)\n", key_fingerprint(key).hex);
	if (verification->signed_by.hex[0] &&
	    !text_equal(verification->signed_by.hex, key_fingerprint(key).hex))
		printf("signed by     a key that it was rotated to (SHA-256 %.16s)\n",
		       verification->signed_by.hex);
	if (json_array_size(verification->problems))
		printf("seal          BROKEN\n");
	else
		printf("seal          intact: %zu file%s, bundle hash %.16s\n", verification->files,
		       text_plural(verification->files), verification->hash.hex);
	json_each_item(verification->problems, i, problem)
		printf("  %s: %s\n", json_get_text(problem, "file"),
		       json_get_text(problem, "problem"));
	if (in_store)
		printf("not checked   %zu %s stored during the run; 'tapwitness fetch' gets %s\n",
		       in_store, text_agreeing(in_store, "segment that was", "segments that were"),
		       text_agreeing(in_store, "it", "them"));
	printf("completeness  %s\n",
	       verification->manifest ? completeness_name(completeness_of(verification->manifest))
				      : "unknown");
	cli_print_gaps(verification->manifest, "  ");
	if (*json_get_text(verification->manifest, "filter")) {
		printf("  only of frames that match: ");
		cli_print_field(json_get_text(verification->manifest, "filter"), 0);
		putchar('\n');
	}
	if (snaplen)
		printf("  only of each frame's first %u byte%s\n", snaplen, text_plural(snaplen));
	if (held)
		printf("held          %s\n", held);
	cli_print_addenda(verification->addenda, "addendum      ");
}

void cli_print_verification(const struct call *call, const char *path, const struct keyring *ring,
			    const struct verification *verification)
{
	const char *key_path = ring->paths.items[verification->signer];
	const EVP_PKEY *key = ring->keys[verification->signer];
	const struct dating dating = date_bundle(call, path, verification);

	if (cli_flag(call, "json")) {
		print_json(path, key_path, key, verification, &dating);
		return;
	}
	print_text(path, key_path, key, verification);
	print_dating(call, &dating);
}

static int verify(struct call *call, struct err *e)
{
	scoped_bundle_ref struct bundle_ref ref = { 0 };
	scoped_verification struct verification verification = { 0 };
	scoped_keyring struct keyring ring = { 0 };

	if (spool_find(&call->spool, call->operands[0], &ref, e) < 0)
		return -1;
	if (ref.name[0] && spool_is_open(&call->spool, ref.name, ref.run.text))
		return err_as(e, STATUS_LATER, "%s is not sealed yet; %s", ref.path,
			      run_lock_is_live(&call->spool, ref.name)
				      ? "its run is live"
				      : "its run died, and 'tapwitness cleanup' salvages it");
	scoped_free char *addenda = addenda_path(&call->spool, &ref);

	if (cli_load_keyring(call, ref.path, &ring, e) < 0 ||
	    verify_bundle(&ref, &ring, VERIFY_CONTENTS, &verification, e) < 0 ||
	    addenda_verify(addenda, &ring, &verification, e) < 0)
		return -1;
	cli_print_verification(call, ref.path, &ring, &verification);
	if (json_array_size(verification.problems) ||
	    (cli_flag(call, "require-complete") &&
	     completeness_of(verification.manifest) != COMPLETE))
		return STATUS_FINDING;
	/* Only the host that dropped them has a reason to lack them. */
	return json_array_size(verification.in_store) && !ref.name[0] ? STATUS_LATER : STATUS_OK;
}

const struct verb verb_verify = {
	.name = "verify",
	.operands = "RUN",
	.operand_help = OPERANDS({ OPERAND_BUNDLE }),
	.summary = "Check a bundle's signature and every file in it",
	.details = "Exits 3 and names the file if anything was changed, cut, added, removed or "
		   "wrongly signed, and 4 if it could not check. Its addenda and its time stamp "
		   "are checked with it.",
	.flags = FLAGS({ FLAG_KEY },
		       { "require-complete", NULL, "also exit 3 unless the bundle is complete" },
		       { FLAG_JSON }),
	.operand_count = { 1, 1 },
	.lenient = true,
	.run = verify,
};
