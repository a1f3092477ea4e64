/* Finding the sample that a request names: in the configured folders, and then in the bucket. */
#pragma once

#include "agent/jobs/disks/sample_disk.h"
#include "core/config/config.h"

/*
 * Returns 1 with a sample that has that hash, whatever its place claims. Returns 0 if there is
 * none, and -1 if the store could not be asked; e then says why. Close sample either way.
 */
must_check int sample_search(struct sample *sample, const struct config *config,
			     const struct job_profile *profile, const struct digest *sha256,
			     struct err *e);
