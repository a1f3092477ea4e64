/* The policy that a live run enforces, which its file may no longer hold. */
#pragma once

#include "evidence/spool.h"
#include "firewall/policy/policy.h"

/* run is the status of a run that has a policy. Free the source either way. */
must_check int in_force_read(struct policy_source *source, const struct spool *spool,
			     const json_t *run, struct err *e);
