/*
 * The supervisor's side of a run's gateway. It holds the sockets itself, so that while the process
 * is dead its ports answer nobody and cannot be taken.
 *
 * Nothing here waits. Starting, configuring, rolling and stopping each leave the gateway busy until
 * it has answered or died, and one that does not answer in time is killed. It is also asked every
 * second whether it is there, which finds one that is frozen.
 */
#pragma once

#include "agent/host/run_lock.h"
#include "capture/host/inputs.h"
#include "core/process/child.h"
#include "firewall/compile/compile_gateway.h"
#include "gateway/shared/protocol.h"

enum gateway_process_state {
	GATEWAY_NONE, /* a zeroed struct; all but gateway_process_start then do nothing */
	GATEWAY_STARTING,
	GATEWAY_FAILED, /* to start, which fails the run; process.end says how */
	GATEWAY_SERVING,
	GATEWAY_DOWN,
	GATEWAY_RESTARTING,
	GATEWAY_STOPPING,
	GATEWAY_STOPPED,
};

struct gateway_process {
	enum gateway_process_state state;
	struct bundle *bundle;
	struct bundle *previous; /* whose log it may still be writing, or NULL */
	const struct loop *loop;
	const char *guest_name;
	const struct loaded_policy *loaded; /* the one in force */
	bool in_netns;                      /* the taps are; the gateway is not */
	bool simulates;
	bool writes_keys; /* it inspects, or has done so and may have such sessions still */
	struct gateway_config config;
	struct gateway_config next; /* the certificates for a reload that is under way */
	struct gateway_identity identity;
	int fds[GATEWAY_FDS];
	bool config_is_stale; /* the host has changed since it was written */
	struct gateway_usage *usage;
	struct child process;
	unsigned int answers_owed;
	int64_t restart_at;  /* steady */
	int64_t ping_at;     /* steady */
	int64_t answered_at; /* wall */
	int64_t renew_at;    /* wall */
	int64_t down_since;  /* wall; 0 while it runs */
	int64_t counted_at;  /* wall */
	uint64_t unlogged;   /* as far as it is among the gaps */
};

/* loaded must stay at its address. Close it either way. */
must_check int gateway_process_start(struct gateway_process *gateway,
				     const struct loaded_policy *loaded,
				     const struct inputs *inputs, const struct run_lock *lock,
				     struct err *e);

static inline bool gateway_process_is_busy(const struct gateway_process *gateway)
{
	return gateway->answers_owed > 0;
}

/* Refuses what cannot change while a run lasts, and does all that could fail. */
must_check int gateway_process_prepare_reload(struct gateway_process *gateway,
					      const struct policy *old, const struct policy *new,
					      struct err *e);

/* The policy that was prepared for is now the loaded one. */
void gateway_process_reload(struct gateway_process *gateway);

/* Only the host's addresses have changed. */
void gateway_process_follow_host(struct gateway_process *gateway);

/* Has it serve a NIC that was hot-plugged. */
void gateway_process_add_nic(struct gateway_process *gateway, const struct nic_spec *nic);

/* Adds the use of its caps to a manifest's policy. */
void gateway_process_describe(const struct gateway_process *gateway, json_t *policy);

/* Has it serve the address that DHCP gave a NIC, in place of that NIC's last. */
void gateway_process_serve_learned(struct gateway_process *gateway, size_t nic,
				   const struct ip *address);

/* The bytes that it has logged in the whole run, and how many more it may log beyond those. */
uint64_t gateway_process_logged(const struct gateway_process *gateway);
void gateway_process_limit_log(struct gateway_process *gateway, uint64_t logged, uint64_t room);

/* Call on every turn of the loop: starts it again, and notes what the log lacks. */
void gateway_process_advance(struct gateway_process *gateway);

/* Gives the guest the whole of each cap again, dns_names among them. */
void gateway_process_reset_caps(struct gateway_process *gateway);

/* The bundle has rolled over. previous is in use for as long as the member points to it. */
void gateway_process_roll(struct gateway_process *gateway, struct bundle *previous);

/* The ports stay taken until it is closed. */
void gateway_process_stop(struct gateway_process *gateway);
void gateway_process_close(struct gateway_process *gateway);
