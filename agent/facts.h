/* What a manifest says of the host and of the run's settings. */
#pragma once

#include <jansson.h>

#include "core/spec.h"

/* min_free is in bytes. The result is for bundle_create. */
json_t *facts_gather(const struct spec *spec, uint64_t min_free);

/* Whether the kernel believes its clock to be synchronised, and how well. */
json_t *facts_clock(void);
