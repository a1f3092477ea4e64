/* The confined side of analyst.h. */
#pragma once

#include "core/err.h"

/* Finds its job and its socket at ROLE_FIRST_FD. */
must_check int analyst_role_run(struct err *e);
