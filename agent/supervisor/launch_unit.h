/* A run in a systemd unit of its own, which no restart of a hypervisor's daemon can reach. */
#pragma once

#include "core/config/spec.h"
#include "evidence/spool.h"

must_check int launch_in_unit(const struct spool *spool, struct spec *spec, struct err *e);

/* The hidden verb that the unit runs, with these three arguments. */
#define LAUNCH_SUPERVISE "__supervise"
enum status launch_supervise(const char *state, const char *name, const char *saved_as);
