/* Getting a job's log, results and outcome into a sealed bundle, whatever has become of its run. */
#pragma once

#include "agent/jobs/disks/results.h"
#include "agent/jobs/slot/slot.h"
#include "evidence/item.h"

/*
 * A run that is live takes them and ends. One that has ended or died stays as it was sealed or is
 * salvaged. If there never was one, a bundle is made for them. Either way, fills run.
 */
must_check int job_seal(const struct slot *slot, const struct results *results, struct item *run,
			struct err *e);
