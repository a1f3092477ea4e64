/*
 * The lease: no recorder, no network.
 *
 * The first rule on a tap drops every frame unless the tap's index is in an nftables set, whose
 * elements expire. The supervisor keeps putting it back, with an expiry that is counted from the
 * heartbeat of the recorder's thread that empties the rings, not from now. So whichever process
 * stops, the kernel closes the tap by itself within LEASE_MAX_MS, and nobody has to be alive to do
 * it. While evidence is being discarded, or on a veto, the supervisor empties the set at once.
 *
 * This is the rule alone. lease_thread.h applies it, and lease_record.h tells the bundle.
 */
#pragma once

#include "agent/supervisor/lease_cause.h"
#include "capture/protocol.h"
#include "core/clock.h"
#include "firewall/kernel/enforcer.h"

/* What the lease depends on, besides the recorder's counters. */
struct lease_terms {
	int links[SPEC_NICS_MAX]; /* each NIC's index, or 0 */
	enum lease_cause veto;    /* a reason to withdraw in any case */
	int64_t deadline;         /* steady: when the run ends by its timeout, or NEVER */
	enum on_full on_full;
};

enum lease_change_kind {
	LEASE_GRANTED,
	LEASE_WITHDRAWN,
	LEASE_LAPSED,
};

struct lease_change {
	enum lease_change_kind kind;
	enum lease_cause cause; /* none for a grant, or if the last link has gone */
	uint32_t nics;          /* a bit for each that is open from then on */
	int64_t at;             /* wall */
};

struct lease_changes {
	struct lease_change *items;
	size_t count;
};

/* A zeroed struct is no lease. */
struct lease {
	int links[SPEC_NICS_MAX]; /* those of the terms that are open */
	enum lease_cause refusal; /* why there is none */
	int64_t expires;          /* steady */
	int64_t kept_at;          /* steady: the end of the last lease_keep */
	int64_t renewed;          /* wall */
};

bool lease_is_held(const struct lease *lease);

/* Why there may be no lease now, or CAUSE_NONE. */
enum lease_cause lease_refusal(const struct lease_terms *terms,
			       const struct shared_counters *shared);

/*
 * Grants, renews or withdraws as the terms and the recorder's state demand, and adds what changed
 * to changes, also on error. Waits for nothing but nftables. Call it every LEASE_INTERVAL.
 */
must_check int lease_keep(struct lease *lease, const struct enforcer *enforcer,
			  const struct lease_terms *terms, const struct shared_counters *shared,
			  struct lease_changes *changes, struct err *e);

#define LEASE_INTERVAL (100 * MILLISECOND)
