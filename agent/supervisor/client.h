/* Talking to a live run's supervisor; see control.h. */
#pragma once

#include <jansson.h>

#include "agent/supervisor/control.h"
#include "core/clock.h"
#include "firewall/policy/policy.h"

#define CLIENT_TIMEOUT (30 * SECOND)
#define CLIENT_STOP_TIMEOUT (5 * MINUTE)

/*
 * Sends a request, which it takes over, and returns the reply. fd may be -1 and reply_fd NULL.
 * Waits for a supervisor that is still starting, and repeats a request that it closed unread.
 * The error's code is ESRCH only once the run's lock was seen to be free. For a live run that does
 * not answer it is ETIMEDOUT, with STATUS_LATER.
 */
json_t *client_ask(const struct spool *spool, const char *name, json_t *request, int fd,
		   int *reply_fd, int64_t timeout, struct err *e);

/* A connection that stays open until the run ends, however idle. Errors are as for client_ask. */
must_check int client_connect(const struct spool *spool, const char *name, struct err *e);

/* As client_ask, over such a connection. The error's code is ESRCH if the run has closed it. */
json_t *client_call(int socket, json_t *request, int fd, int *reply_fd, int64_t timeout,
		    struct err *e);

/* The live run's manifest so far, with its state and process ids. */
json_t *client_status(const struct spool *spool, const char *name, int64_t timeout, struct err *e);

/* source must have been loaded, so that its names are resolved. */
must_check int client_reload(const struct spool *spool, const char *name,
			     const struct policy_source *source, struct err *e);

/*
 * Waits for the seal. labels is an array of KEY=VALUE. outcome is that of the sealed bundle alone.
 */
must_check int client_rollover(const struct spool *spool, const char *name, json_t *labels,
			       bool reset_caps, struct outcome *outcome, struct err *e);

/* As run_lock_is_live, but waits for the lock of a supervisor that has just been killed to go. */
bool client_is_live(const struct spool *spool, const char *name);

/*
 * Ends the guest's run and waits for its seal. With no live run, gives the latest bundle, after
 * salvage if need be. The error's code is ESRCH if the guest has no bundle at all.
 */
must_check int client_stop(const struct spool *spool, const char *name, int64_t timeout,
			   struct outcome *outcome, struct err *e);
