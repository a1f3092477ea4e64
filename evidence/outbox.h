/*
 * The notices that the receiver in [notify] has yet to accept: outbox/NAME/RUN-ID, each a run's
 * summary. A note among the receipts says that a run has had its notice made. So a notice outlives
 * its bundle, and is made only once however often it is sent.
 */
#pragma once

#include "evidence/item.h"

/* Waits for the lock that the changes below need, which is held until the result is closed. */
must_check int outbox_lock(const struct spool *spool, struct err *e);

/* Whether the run's notice has been made, or was waived. */
bool outbox_has_had(const struct spool *spool, const struct item *run);

/* With a NULL text, the run gets no notice. */
must_check int outbox_put(const struct spool *spool, const struct item *run, const char *text,
			  struct err *e);

/* NULL with errno set, which is ENOENT if none is waiting. */
char *outbox_read(const struct spool *spool, const struct item *run);

must_check int outbox_remove(const struct spool *spool, const struct item *run, struct err *e);

/* Whether a notice is yet to be made from a bundle, or to be sent with a link to an export. */
bool outbox_needs(const struct spool *spool, const struct item *item);

/* Call it once the bundle is gone. */
void outbox_forget(const struct spool *spool, const struct item *run);
