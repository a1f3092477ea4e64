/* list --remote. */
#pragma once

#include "cli/cli.h"
#include "evidence/item.h"

/* name is NULL for every guest. Returns as a verb does. */
must_check int list_remote(const struct call *call, enum area area, const char *name,
			   struct err *e);
