/*
 * Notices that the host has gained an address which the rules do not deny, for want of a main loop
 * to update them. The lease goes on while that loop is stuck, so it must not go on for ever.
 */
#pragma once

#include "core/prefix.h"

struct host_guard {
	int events;
	struct prefixes denied;
	/* Steady: when the first and the last address were seen that may not be denied yet; or 0.
	 */
	int64_t first_gain;
	int64_t last_gain;
};

/* Close it either way. */
must_check int host_guard_open(struct host_guard *guard, struct err *e);
void host_guard_close(struct host_guard *guard);

/* The rules deny these sorted prefixes, which were the host's at that steady time. */
void host_guard_note(struct host_guard *guard, const struct prefixes *host, int64_t at);

/* Reads the events that are waiting, and says whether the rules have been behind for too long. */
bool host_guard_is_overdue(struct host_guard *guard);
