/* One sealed bundle or export on its way into the store. */
#pragma once

#include "evidence/progress.h"
#include "evidence/receipt.h"
#include "upload/upload_context.h"

/*
 * Checks the seal, stores every file with the signed list last, and writes the receipt. A bundle
 * that is not what was sealed fails with STATUS_FINDING, and never looks finished in the store.
 * One that only has a file too many is stored without it: that returns 1, and fills e.
 */
must_check int upload_bundle(const struct upload_context *context, const struct item *item,
			     struct progress *progress, struct receipt *receipt, struct err *e);
