/* The confined side of report_worker.h. */
#pragma once

#include "core/process/confine.h"

extern const struct confined_program report_program;
