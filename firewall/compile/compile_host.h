/* The part of a guest's rules that depends on the host's addresses. */
#pragma once

#include "firewall/compile/compile.h"

/*
 * Gives the chains of lookups, the host's sets and the built-in rules' counters, just as
 * compile_guest would. The other sets that those chains name are there too, but empty.
 * The policy must outlive the ruleset.
 */
void compile_host(struct ruleset *ruleset, const struct policy *policy, const struct guest *guest);
