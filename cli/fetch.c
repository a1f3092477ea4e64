#include "upload/fetch.h"

#include "cli/trust.h"
#include "core/text.h"

static int fetch(struct call *call, struct err *e)
{
	const char *output = cli_flag(call, "output");
	scoped_store struct store store = { 0 };
	scoped_keyring struct keyring ring = { 0 };
	scoped_verification struct verification verification = { 0 };
	struct item item;

	if (!output || !*output)
		return err_usage(e, "say where it goes with --output DIR");
	if (store_open(&store, &call->config.store, e) < 0 ||
	    cli_load_keyring(call, output, &ring, e) < 0 ||
	    fetch_find(&store, cli_flag(call, "export") ? AREA_EXPORTS : AREA_EVIDENCE,
		       call->operands[0], &item, e) < 0 ||
	    fetch_bundle(&(struct upload_context){ &call->spool, &call->config.retention, &ring,
						   &store },
			 &item, output, e) < 0)
		return -1;

	scoped_bundle_ref struct bundle_ref ref = { .path = text_copy(output), .run = item.run };

	TEXT_PUT(ref.name, "%s", item.name);
	if (verify_bundle(&ref, &ring, VERIFY_WHOLE, &verification, e) < 0)
		return -1;
	cli_print_verification(call, output, &ring, &verification);
	return json_array_size(verification.problems) ? STATUS_FINDING : STATUS_OK;
}

const struct verb verb_fetch = {
	.name = "fetch",
	.operands = "NAME/RUN-ID",
	.summary = "Copy a bundle out of the store, and verify it",
	.details = "NAME alone is that guest's latest. DIR becomes the bundle; it must be new,\n"
		   "empty, or the same bundle in part. Exits 3 if no trusted key signed it, or a\n"
		   "file is changed or missing.",
	.flags = FLAGS({ "output", "DIR", "the folder to fill" },
		       { "export", NULL, "fetch the run's export instead" }, { FLAG_KEY },
		       { FLAG_JSON }),
	.operand_count = { 1, 1 },
	.run = fetch,
};
