/* Holding the ledgers against the bundles that there are. */
#pragma once

#include "audit/chain.h"
#include "upload/s3/store.h"

struct audit {
	const struct spool *spool;
	const struct keyring *ring;
	const struct keyring *own; /* this host's keys, trusted or not */
	X509_STORE *trust;         /* for stamps, or NULL */
	const struct retention *retention;
	bool (*is_live)(const struct spool *spool, const char *name);
};

/* The audit of this host, which also takes heads from that of the store. The caller frees chain. */
struct local_audit {
	const struct audit *audit;
	struct ledger_chain chain;
	uint64_t offset;
	bool is_read;
	size_t pending; /* entries that have no line yet */
};

void audit_local_init(struct local_audit *local, const struct audit *audit);

/* Reads what the ledger has gained since the last call. */
must_check int audit_local_read(struct local_audit *local, struct err *e);

/* Runs may start, end and expire meanwhile. */
must_check int audit_local_finish(struct local_audit *local, struct audit_result *result,
				  struct err *e);

/*
 * Every ledger and bundle in a connected store. What it has of this host's is noted in local. How
 * far each ledger goes is added to kept_heads, unless that is -1.
 */
must_check int audit_remote(struct local_audit *local, struct store *store, int kept_heads,
			    struct audit_result *result, struct err *e);
