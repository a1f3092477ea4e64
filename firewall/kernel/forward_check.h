/* Whether this kernel's rules can send a frame to another link, as recording in line needs. */
#pragma once

#include "core/err.h"

/* Leaves the ruleset as it was. */
must_check int forward_check(int nft, struct err *e);
