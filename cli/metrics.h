/* status --prometheus. */
#pragma once

#include "cli/cli.h"

/* runs is what status --json lists. */
must_check int metrics_print(const struct call *call, const json_t *runs, struct err *e);
