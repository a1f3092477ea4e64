/* The gateway process: one for each controlled or simulated run. shared/protocol.h has what it is
 * given. */
#pragma once

#include "core/process/confine.h"

/* Serves until its channel ends. */
extern const struct confined_program gateway_program;
