/* Working inside the network namespace that holds a jailed guest's tap. */
#pragma once

#include "core/err.h"

/* Moves this process into the namespace at that path. */
must_check int netns_enter(const char *path, struct err *e);

/* For a child about to run the operator's command: moves back, if need be. -1 with errno set. */
must_check int netns_return(void);
