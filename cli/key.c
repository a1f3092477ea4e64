#include <stdio.h>

#include "cli/cli.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "evidence/key_rotation.h"
#include "evidence/ledger.h"

static int rotate(struct call *call, struct err *e)
{
	scoped_free char *path = key_public_path(&call->spool);
	struct key_change change;

	if (key_rotate(&call->spool, &change, e) < 0)
		return err_wrap(e, "cannot rotate the key");
	scoped_key EVP_PKEY *key = key_load_host(&call->spool, e);

	if (!key)
		return -1;
	ledger_note(&call->spool, key, &(struct ledger_entry){ LEDGER_KEY_ROTATED, clock_wall() });
	spool_note_seal(&call->spool);
	scoped_json json_t *out = json_build("{so ss ss}", "key", json_text(path), "key_sha256",
					     change.fresh.hex, "old_key_sha256", change.old.hex);

	if (cli_flag(call, "json"))
		cli_print_json(out);
	else
		printf("This host now signs with the key %.16s, in %s.\n"
		       "Whoever trusts the old key, %.16s, trusts the new one too.\n",
		       change.fresh.hex, path, change.old.hex);
	return STATUS_OK;
}

const struct verb verb_key_rotate = {
	.name = "key rotate",
	.summary = "Replace the host's signing key",
	.details = "The old key signs the new one, and its secret half is then removed. Old "
		   "bundles still verify, and live runs are sealed with the new key. This revokes "
		   "nothing: a reader stops trusting a key by removing it.",
	.flags = FLAGS({ FLAG_JSON }),
	.run = rotate,
};
