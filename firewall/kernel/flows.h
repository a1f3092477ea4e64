/* The flows that the kernel tracks for a guest. */
#pragma once

#include "firewall/kernel/enforcer.h"

/* Forgets the flows that the policy would not let open, so that their answers stop too. */
must_check int flows_revoke(const struct enforcer *enforcer, const struct policy *policy,
			    struct err *e);
