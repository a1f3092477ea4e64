/* The checks of one guest that do not depend on its hypervisor. */
#pragma once

#include "agent/doctor/doctor.h"

/* What the guest's own configuration says of its network. A zeroed struct says nothing. */
struct guest_claims {
	struct names resolvers;
	struct names routers;
};

/* spec is as a run would get it, after spec_finish. */
void doctor_check_spec(struct doctor *doctor, const struct spec *spec,
		       const struct guest_claims *claims);
