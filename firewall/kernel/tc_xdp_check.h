/*
 * XDP and tc ingress run before nftables does, and can send a guest's frame on without it. A link
 * that has such a thing cannot be contained. A plain policer, as for a rate limit, is fine.
 */
#pragma once

#include "core/err.h"

/* Fails, naming what it found, if the link's frames could be diverted. own_program is the id of the
 * run's recording program, or 0. */
must_check int tc_xdp_check(int index, const char *name, uint32_t own_program, struct err *e);
