#include <stdio.h>
#include <string.h>

#include "agent/claim.h"
#include "cli/cli.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/gaps.h"
#include "evidence/verify.h"

static void print_json(const char *path, const char *key_path, const EVP_PKEY *key,
		       const struct verdict *verdict)
{
	const json_t *manifest = verdict->manifest;
	scoped_json json_t *out = json_build(
		"{so sb so ss so sO so sO?}", "path", json_text(path), "intact",
		!json_array_size(verdict->problems), "key", json_text(key_path), "key_sha256",
		key_fingerprint(key).hex, "sha256",
		json_text(verdict->hash.hex[0] ? verdict->hash.hex : NULL), "problems",
		verdict->problems, "completeness",
		json_text(manifest ? completeness_name(completeness_of(manifest)) : NULL), "gaps",
		json_object_get(manifest, "gaps"));

	json_merge(out, json_build("{sO? sO? sO?}", "completeness_basis",
				   json_object_get(manifest, "completeness_basis"), "filter",
				   json_object_get(manifest, "filter"), "snaplen",
				   json_object_get(manifest, "snaplen")));
	cli_print_json(out);
}

static void print_text(const char *path, const char *key_path, const EVP_PKEY *key,
		       const struct verdict *verdict)
{
	const json_t *problem;
	size_t i;

	printf("bundle        ");
	cli_print_field(path, 0);
	printf("\ntrusted key   ");
	cli_print_field(key_path, 0);
	printf(" (SHA-256 %.16s)\n", key_fingerprint(key).hex);
	if (json_array_size(verdict->problems))
		printf("seal          BROKEN\n");
	else
		printf("seal          intact: %zu files, bundle hash %.16s\n", verdict->files,
		       verdict->hash.hex);
	json_array_foreach(verdict->problems, i, problem)
		printf("  %s: %s\n", json_get_text(problem, "file"),
		       json_get_text(problem, "problem"));
	printf("completeness  %s\n", verdict->manifest
					     ? completeness_name(completeness_of(verdict->manifest))
					     : "unknown");
	cli_print_gaps(verdict->manifest, "  ");
	if (*json_get_text(verdict->manifest, "filter")) {
		printf("  only of frames that match: ");
		cli_print_field(json_get_text(verdict->manifest, "filter"), 0);
		putchar('\n');
	}
	if (json_get_count(verdict->manifest, "snaplen"))
		printf("  only of each frame's first %u bytes\n",
		       (unsigned int)json_get_count(verdict->manifest, "snaplen"));
}

static bool lies_inside(const char *file, const char *folder)
{
	scoped_free char *real_file = realpath(file, NULL);
	scoped_free char *real_folder = realpath(folder, NULL);

	return real_file && real_folder && text_starts(real_file, real_folder) &&
	       real_file[strlen(real_folder)] == '/';
}

static EVP_PKEY *load_key(const struct call *call, const char *key_path, const char *bundle,
			  struct err *e)
{
	const bool chosen = cli_flag(call, "key");

	if (chosen && lies_inside(key_path, bundle)) {
		err_as(e, STATUS_USAGE,
		       "a key inside the bundle proves nothing; get host.pub from the host that "
		       "sealed it");
		return NULL;
	}
	EVP_PKEY *key = key_load_public(key_path, e);

	if (!key && !chosen)
		err_wrap(e, "give the sealing host's key with --key");
	if (!key)
		e->status = chosen ? STATUS_USAGE : STATUS_LATER;
	return key;
}

static int verify(struct call *call, struct err *e)
{
	scoped_bundle_ref struct bundle_ref ref = { 0 };
	scoped_verdict struct verdict verdict = { 0 };
	scoped_free char *key_path = cli_flag(call, "key") ? text_copy(cli_flag(call, "key"))
							   : key_public_path(&call->spool);

	if (spool_find(&call->spool, call->operands[0], &ref, e) < 0)
		return -1;
	if (ref.name[0] && spool_is_open(&call->spool, ref.name, ref.run.text))
		return err_as(e, STATUS_LATER, "%s is not sealed yet; %s", ref.path,
			      claim_is_live(&call->spool, ref.name)
				      ? "its run is live"
				      : "its run died, and 'tapwitness cleanup' salvages it");
	scoped_key EVP_PKEY *key = load_key(call, key_path, ref.path, e);

	if (!key || verify_bundle(&ref, key, &verdict, e) < 0)
		return -1;
	(cli_flag(call, "json") ? print_json : print_text)(ref.path, key_path, key, &verdict);
	if (json_array_size(verdict.problems))
		return STATUS_FINDING;
	return cli_flag(call, "require-complete") && completeness_of(verdict.manifest) != COMPLETE
		       ? STATUS_FINDING
		       : STATUS_OK;
}

const struct verb verb_verify = {
	.name = "verify",
	.operands = "RUN",
	.summary = "Check a bundle's signature and every file in it",
	.details = "RUN is a bundle's path, NAME/RUN-ID, or NAME for that guest's latest.\n"
		   "Exits 3 and names the file if anything was changed, cut, added, removed or "
		   "wrongly\n"
		   "signed, and 4 if it could not check.",
	.flags =
		(const struct flag[]){
			{ "key", "PUB", "the public key to trust (this host's keys/host.pub)" },
			{ "require-complete", NULL, "also exit 3 unless the bundle is complete" },
			FLAG_JSON,
			{ 0 } },
	.min_operands = 1,
	.max_operands = 1,
	.lenient = true,
	.run = verify,
};
