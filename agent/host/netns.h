/* Working inside the network namespace that holds a jailed guest's tap. */
#pragma once

#include "core/err.h"

/* Moves this process into the namespace at that path. */
must_check int netns_enter(const char *path, struct err *e);

/* For a child about to run the operator's command: moves back, if need be. -1 with errno set. */
must_check int netns_return(void);

/*
 * The calling thread is back in the first namespace from here to the end of the block. Sockets and
 * children that it makes meanwhile stay there. Neither move can fail for a process that has made
 * the first one, so a failure ends it.
 */
#define WITH_HOME_NETNS(wanted)                                                                    \
	__attribute__((cleanup(netns_resume), unused)) const bool left_netns = netns_leave(wanted)
bool netns_leave(bool wanted);
void netns_resume(const bool *left);
