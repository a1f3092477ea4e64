/*
 * The supervisor's side of a run's gateway. It holds the sockets itself, so that while the process
 * is dead its ports answer nobody and cannot be taken.
 */
#pragma once

#include "agent/host/run_lock.h"
#include "core/config/spec.h"
#include "core/process/child.h"
#include "evidence/bundle.h"
#include "firewall/policy/policy.h"
#include "gateway/shared/protocol.h"

/* A zeroed struct has no gateway, and all but gateway_process_start then do nothing. */
struct gateway_process {
	struct bundle *bundle;
	const char *guest_name;
	struct prefixes guests;
	int fds[GATEWAY_FDS];
	uint16_t ports[GATEWAY_SOCKETS];
	int orders;
	struct gateway_usage *usage;
	struct role process;
	bool stopped;
	int64_t restart_at; /* steady */
	int64_t down_since; /* wall; 0 while it runs */
	int64_t counted_at; /* wall */
	uint64_t unlogged;  /* as far as it is among the gaps */
};

/* Whether a guest has what a policy's gateway needs, on this host. Errors say how to repair it. */
must_check int gateway_process_check(const struct policy *policy, const struct spec *spec,
				     struct err *e);

/* Returns once it serves. The policy is the one made from source and host. Close it either way. */
must_check int gateway_process_start(struct gateway_process *gateway, const struct policy *policy,
				     const struct policy_source *source,
				     const struct prefixes *host, const struct spec *spec,
				     const struct run_lock *lock, struct bundle *bundle,
				     struct err *e);

/* Refuses what cannot change while a run lasts. */
must_check int gateway_process_check_reload(const struct gateway_process *gateway,
					    const struct policy *old, const struct policy *new,
					    struct err *e);

/* Returns once the gateway goes by this policy, or has been killed for not saying so. */
void gateway_process_configure(struct gateway_process *gateway, const struct policy_source *source,
			       const struct prefixes *host);

/* Whether the child was the gateway. */
bool gateway_process_reaped(struct gateway_process *gateway, pid_t pid, int wait_status);

/* Call on every turn of the loop: starts it again, and notes what the log lacks. */
void gateway_process_advance(struct gateway_process *gateway);

/* The bundle has rolled over. Returns once the previous one's log is no longer written. */
void gateway_process_roll(struct gateway_process *gateway, struct bundle *previous);

/* Returns once the process is gone. The ports stay taken until it is closed. */
void gateway_process_stop(struct gateway_process *gateway);
void gateway_process_close(struct gateway_process *gateway);
