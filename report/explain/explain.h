/* What can only be told once all of a run is read: excuses, faults of the link, and sums. */
#pragma once

#include "firewall/policy/policy.h"
#include "report/tables/tables.h"

/* Runs the steps below in their order. policy is the last in force; manifest may be NULL. */
void explain_all(struct tables *tables, const struct policy *policy, const json_t *manifest);

void explain_self_check(struct tables *tables);

/* Excuses the names that a resolver library made by adding its search domain to another. */
void explain_search_domains(struct tables *tables, const struct policy *policy);

/* Gives each question, request and proxy connection the gateway's row for it. */
void explain_gateway(struct tables *tables);

/* Fills the link's faults, and excuses the frames that were blocked because of them. */
void explain_link(struct tables *tables, const struct policy *policy, const json_t *manifest);
void explain_resolver(struct tables *tables, const struct policy *policy, const json_t *manifest);
void explain_nothing_served(struct tables *tables, const json_t *manifest);

/* How many look-ups must have failed, with none that worked. A part of a run takes more. */
uint64_t explain_failures_needed(const json_t *manifest);

/* Excuses a clock's requests to servers that it looked up before the bundle began. */
void explain_time_servers(struct tables *tables, const json_t *manifest);

/* Excuses a blocked try at QUIC with a name that the guest reached over TCP. */
void explain_quic_fallback(struct tables *tables);

/* Fills the table of hosts. It is not among the steps, since scans must be marked first. */
void explain_hosts(struct tables *tables);
