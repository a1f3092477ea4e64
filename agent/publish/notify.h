/*
 * Telling the receiver in [notify] of every sealed run. A run is exported and its notice put into
 * the outbox; then it is stored, and the notice is posted until it is accepted. Each step is on the
 * disk before the next begins, so a kill can repeat a notice, and cannot lose one.
 */
#pragma once

#include "core/config/config.h"
#include "evidence/receipt.h"

/* Told { name, run, result } for each run; result is "accepted" or "waiting". */
typedef void notify_listener(void *context, const json_t *outcome);

/*
 * Tries each run once, also those that are sealed meanwhile, and logs what goes wrong. Returns
 * STATUS_LATER if any notice still waits. listen may be NULL.
 */
must_check int notify_run(const struct config *config, const struct spool *spool,
			  notify_listener *listen, void *context, struct err *e);

/* Gives up the notices of all runs so far. The listener's result is "waived". */
must_check int notify_waive(const struct spool *spool, notify_listener *listen, void *context,
			    struct err *e);

/* The runs that the receiver has yet to accept. Their bytes are not counted. */
must_check int notify_backlog(const struct spool *spool, struct backlog *backlog, struct err *e);
