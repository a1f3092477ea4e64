/* The confined side of report_worker.h. */
#pragma once

#include "core/err.h"

/* Finds its job and its socket at ROLE_FIRST_FD. */
must_check int report_worker_main(struct err *e);
