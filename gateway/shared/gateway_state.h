/* What the servers and the proxy share: the policy, the log and the run's allowances. */
#pragma once

#include "core/loop.h"
#include "core/socket_address.h"
#include "gateway/shared/access_log.h"
#include "gateway/shared/socket_buffers.h"

struct gateway_state {
	struct policy policy;
	struct gateway_config config;
	struct gateway_usage *usage;
	struct access_log log;
	struct loop loop;
	struct upstream *upstream;
	struct map names;          /* that went upstream, to struct known_name */
	struct tls_issuer *issuer; /* NULL unless it inspects */
	struct tls_trust *trust;
	struct simulation *simulation; /* NULL in any other mode */
	struct buffer_budget budget;
	int64_t asked_until;     /* steady; each question moves it on, by the rate */
	int64_t repeated_until;  /* the same for those that ask nothing of the upstream */
	struct arrival *waiting; /* see arrivals.h */
	size_t waiting_count;
};

#define DNS_ADDRESSES_MAX 16

struct addresses {
	struct ip items[DNS_ADDRESSES_MAX];
	size_t count;
	uint32_t ttl; /* the least, in seconds */
};

struct known_name {
	struct addresses addresses; /* for the proxy */
	int64_t fresh_until;        /* steady */
	uint32_t number;            /* its place in the usage's admitted */
};

/* Whether dns_rate allows one more question now. */
bool gateway_takes_question(struct gateway_state *state);

/* The same, by a far higher rate, for one that the gateway can answer by itself. */
bool gateway_takes_repeat(struct gateway_state *state);

/* Counts and logs a name before it first goes upstream. NULL, and a refusal, if it may not. */
struct known_name *gateway_admit_name(struct gateway_state *state, const char *name,
				      struct access_decision *decision);

void gateway_spend(struct gateway_state *state, enum cap cap, uint64_t bytes);
uint64_t gateway_left(const struct gateway_state *state, enum cap cap);
void gateway_refuse_for_cap(const struct gateway_state *state, enum cap cap,
			    struct access_decision *decision);
