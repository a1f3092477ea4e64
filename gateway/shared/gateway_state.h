/* What the DNS server and the proxy share: the policy, the log and the run's allowances. */
#pragma once

#include "core/loop.h"
#include "core/socket_address.h"
#include "gateway/dns/dns_message.h"
#include "gateway/dns/upstream.h"
#include "gateway/shared/access_log.h"

struct gate {
	struct policy policy;
	struct prefixes guests;
	struct tally *tally;
	struct logbook log;
	struct loop loop;
	struct upstream *upstream;
	struct map names;    /* that went upstream, to struct known_name */
	int64_t asked_until; /* steady; each question moves it on, by the rate */
};

struct known_name {
	struct addresses addresses; /* for the proxy */
	int64_t fresh_until;        /* steady */
};

/* Anyone else gets no answer and no line. */
bool gate_serves(const struct gate *gate, const struct endpoint *peer);

/* The next connection, or -1. One that is not the guest's is closed. */
int gate_accept(const struct gate *gate, int listener);

/* Whether dns_rate allows one more question now. */
bool gate_takes_question(struct gate *gate);

/* Counts and logs a name before it first goes upstream. NULL, and a refusal, if it may not. */
struct known_name *gate_admit_name(struct gate *gate, const char *name, struct ruling *ruling);

uint64_t gate_left(const struct gate *gate, enum cap cap);
void gate_refuse_for_cap(const struct gate *gate, enum cap cap, struct ruling *ruling);
