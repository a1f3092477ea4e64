#include <stdio.h>

#include "agent/host/run_lock.h"
#include "cli/trust.h"
#include "core/json.h"
#include "core/mem.h"
#include "evidence/addendum.h"
#include "evidence/capture_facts.h"
#include "evidence/gaps.h"
#include "evidence/verify.h"

static void print_json(const char *path, const char *key_path, const EVP_PKEY *key,
		       const struct verification *verification)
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
	json_put(out, "in_store", json_incref(verification->in_store));
	json_put(out, "addenda", json_incref(verification->addenda));
	cli_print_json(out);
}

static void print_text(const char *path, const char *key_path, const EVP_PKEY *key,
		       const struct verification *verification)
{
	scoped_free char *held = frames_held_describe(frames_held_in(verification->manifest));

	printf("bundle        ");
	cli_print_field(path, 0);
	printf("\ntrusted key   ");
	cli_print_field(key_path, 0);
	printf(" (SHA-256 %.16s)\n", key_fingerprint(key).hex);
	if (json_array_size(verification->problems))
		printf("seal          BROKEN\n");
	else
		printf("seal          intact: %zu files, bundle hash %.16s\n", verification->files,
		       verification->hash.hex);
	json_each_item(verification->problems, i, problem)
		printf("  %s: %s\n", json_get_text(problem, "file"),
		       json_get_text(problem, "problem"));
	if (json_array_size(verification->in_store))
		printf("not checked   %zu segments that were stored during the run; 'tapwitness "
		       "fetch' gets them\n",
		       json_array_size(verification->in_store));
	printf("completeness  %s\n",
	       verification->manifest ? completeness_name(completeness_of(verification->manifest))
				      : "unknown");
	cli_print_gaps(verification->manifest, "  ");
	if (*json_get_text(verification->manifest, "filter")) {
		printf("  only of frames that match: ");
		cli_print_field(json_get_text(verification->manifest, "filter"), 0);
		putchar('\n');
	}
	if (json_get_count(verification->manifest, "snaplen"))
		printf("  only of each frame's first %u bytes\n",
		       (unsigned int)json_get_count(verification->manifest, "snaplen"));
	if (held)
		printf("held          %s\n", held);
	cli_print_addenda(verification->addenda, "addendum      ");
}

void cli_print_verification(const struct call *call, const char *path, const struct keyring *ring,
			    const struct verification *verification)
{
	(cli_flag(call, "json") ? print_json
				: print_text)(path, ring->paths.items[verification->signer],
					      ring->keys[verification->signer], verification);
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
	.summary = "Check a bundle's signature and every file in it",
	.details = "RUN is a bundle's path, NAME/RUN-ID, or NAME for that guest's latest. Exits\n"
		   "3 and names the file if anything was changed, cut, added, removed or wrongly\n"
		   "signed, and 4 if it could not check. Its addenda are checked with it.",
	.flags = FLAGS({ FLAG_KEY },
		       { "require-complete", NULL, "also exit 3 unless the bundle is complete" },
		       { FLAG_JSON }),
	.operand_count = { 1, 1 },
	.lenient = true,
	.run = verify,
};
