/* Which keys a verb trusts, and how it shows what they say of a bundle. */
#pragma once

#include "cli/cli.h"
#include "evidence/verify.h"

/* Every --key, or else this host's and trusted_keys. None may lie in bundle, which may be NULL. */
must_check int cli_load_keyring(const struct call *call, const char *bundle, struct keyring *ring,
				struct err *e);

/* With the bundle's time stamp, from this host's ledger or the stretch that fetch put beside it. */
void cli_print_verification(const struct call *call, const char *path, const struct keyring *ring,
			    const struct verification *verification);
