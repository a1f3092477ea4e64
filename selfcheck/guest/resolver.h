/* Whether the guest asks the resolver that the plan has a pinhole for. */
#pragma once

#include <jansson.h>

#include "selfcheck/plan.h"

void resolver_compare(const struct plan *plan, json_t *results);
