/* list --remote. */
#pragma once

#include "cli/cli.h"
#include "search/run_filter.h"

/* Returns as a verb does. */
must_check int list_remote(const struct call *call, enum area area, const struct run_filter *filter,
			   struct err *e);
