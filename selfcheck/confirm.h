/* A self-check as the capture and the kernel's counters saw it. This decodes guest bytes. */
#pragma once

#include "evidence/input_reader.h"
#include "selfcheck/plan.h"

/* Returns results as in results.h, with the guest's own "claim", or NULL. */
json_t *confirm_plan(const struct input_reader *input, const struct plan *plan, struct err *e);
