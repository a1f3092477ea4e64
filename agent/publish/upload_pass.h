/* One pass of the uploader over the state folder, with all that it needs around it. */
#pragma once

#include "core/config/config.h"
#include "upload/queue.h"

/*
 * Sends the bundles, then the ledger, then the indexes. Returns as queue_run does, and confines the
 * calling process for good. ring is empty on a host that has had no run.
 */
must_check int upload_pass_run(const struct config *config, const struct spool *spool,
			       const struct keyring *ring, const struct queue_options *options,
			       struct err *e);
