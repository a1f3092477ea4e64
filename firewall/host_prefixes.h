/* The host's own addresses and the networks on its links, which every policy denies. */
#pragma once

#include "core/prefix.h"

/* Adds them, sorted. Needs no privileges. */
must_check int host_prefixes(struct prefixes *prefixes, struct err *e);

/* A non-blocking socket that becomes readable when they may have changed, or -1. */
must_check int host_watch_open(struct err *e);

/* Empties that socket, and says whether to read them again. */
bool host_watch_read(int watch);

/* Empties it too, and adds the prefixes that came, went or changed. False if events were lost. */
must_check bool host_watch_collect(int watch, struct prefixes *touched);
