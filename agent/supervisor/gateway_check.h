/* Whether a guest has what a policy's gateway needs, on this host. Errors say how to repair it. */
#pragma once

#include "capture/host/inputs.h"
#include "firewall/policy/policy.h"
#include "gateway/shared/protocol.h"

/* These take a policy that has a gateway. */
must_check int gateway_check(const struct policy *policy, const struct spec *spec, struct err *e);
must_check int gateway_check_nic(const struct policy *policy, const struct nic_spec *nic,
				 struct err *e);

/* Whether the files that it names can be used. */
must_check int gateway_check_files(const struct policy *policy, struct err *e);

/* Refuses what cannot change while a run lasts. */
must_check int gateway_check_reload(const struct policy *old, const struct policy *new,
				    struct err *e);

/* Fails if a tap is where connections that are caught could not be kept from going on. */
must_check int gateway_check_links(const struct policy *policy, const struct inputs *inputs,
				   struct err *e);

/* Whether the gateway's address is one of the present network namespace's. -1 on error. */
must_check int gateway_address_is_here(const struct policy *policy, struct err *e);

/* What the gateway would lease to a NIC that has passed gateway_check_nic. */
must_check int gateway_find_lease(const struct policy *policy, const struct nic_spec *nic,
				  struct gateway_lease *lease, struct err *e);
