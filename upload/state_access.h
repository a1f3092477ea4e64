/*
 * What each verb may still do in the state folder while it talks to the store. None may read keys/,
 * or write a journal, a bundle or the configuration.
 */
#pragma once

#include "evidence/spool.h"
#include "upload/s3/file_access.h"

/*
 * Reads evidence, indexes, the ledger, journals and holds, and writes receipts. With drops_segments
 * it may also remove files from network/ in the bundles that are open now.
 */
must_check int state_access_for_upload(struct file_access *access, const struct spool *spool,
				       bool drops_segments, struct err *e);

/* Whether that included this folder. */
bool state_access_may_drop(const struct file_access *access, const char *bundle);

/* Reads the same, and writes receipts and holds. */
void state_access_for_hold(struct file_access *access, const struct spool *spool);

/* Only the lock on holds. */
void state_access_for_cleanup(struct file_access *access, const struct spool *spool);

/* Reads bundles, journals, the ledger and receipts. */
void state_access_for_audit(struct file_access *access, const struct spool *spool);

/* Reads receipts. */
void state_access_for_list(struct file_access *access, const struct spool *spool);
