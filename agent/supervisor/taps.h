/* The ways in which a run's taps could get round its rules, and what is done about each. */
#pragma once

#include "agent/host/closed_tap.h"
#include "capture/host/inputs.h"
#include "firewall/kernel/enforcer.h"

void taps_list(const struct inputs *inputs, struct names *taps);

/* Fails for a tap that an earlier run closed. */
must_check int taps_refuse_closed(const struct inputs *inputs, struct err *e);

/* Fails if a tc or XDP program could take a tap's frames before the rules see them. */
must_check int taps_check_programs(const struct inputs *inputs, struct err *e);

/* Fails for an absent tap that this kernel could not hold closed. The context is the inputs. */
enforcer_check taps_check_absent;

/* A chain that goes by name stops applying to a link that is renamed, so that link is closed. */
void taps_close_renamed(const struct tap_handles *handles, struct inputs *inputs);
