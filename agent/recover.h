/* Sealing what a killed run or a power cut left behind. */
#pragma once

#include "agent/claim.h"
#include "evidence/key.h"

/* The ids of a guest's bundles that have a journal, oldest first. */
must_check int recover_list(const struct spool *spool, const char *name, struct names *runs,
			    struct err *e);

/* Salvages and seals the open bundles of a name that the caller has claimed. sealed may be NULL. */
must_check int recover_claimed(const struct spool *spool, const char *name,
			       const struct claim *claim, struct names *sealed, struct err *e);

/* Claims the name and does the same, unless its run is alive. */
must_check int recover_guest(const struct spool *spool, const char *name, struct names *sealed,
			     struct err *e);

/* Every guest in turn. Failures are logged and do not stop the others. Returns whether all went
 * well. */
bool recover_all(const struct spool *spool, struct names *sealed);
