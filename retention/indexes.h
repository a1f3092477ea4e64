/* Expiring this host's indexes, and the caches that still have their rows. */
#pragma once

#include "evidence/sweep.h"

must_check int indexes_expire(struct sweep *sweep, struct err *e);
