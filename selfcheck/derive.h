/* A plan from a policy. It names only what the policy, the host and the operator name. */
#pragma once

#include "core/config/config.h"
#include "firewall/policy/policy.h"
#include "selfcheck/plan.h"

struct derivation {
	struct plan plan;
	struct names reasons; /* one for each probe */
	struct names notes;   /* on what is not probed */
};

/* targets and skips are the operator's. */
must_check int derive_plan(struct derivation *d, const struct policy *policy,
			   const struct prefixes *host, const struct selfcheck_settings *settings,
			   struct err *e);

void derivation_free(struct derivation *d);
#define scoped_derivation __attribute__((cleanup(derivation_free)))
