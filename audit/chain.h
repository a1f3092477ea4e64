/*
 * One ledger, put together from lines in any order and with any repeats, as the store's pieces are.
 * Only a line that a trusted key signed is believed. What is missing between them, or does not
 * follow from the line before, shows when the chain is finished. A ledger cannot show that its own
 * end is missing; that takes a later head, from wherever one was kept.
 */
#pragma once

#include "audit/audit_result.h"
#include "core/map.h"
#include "evidence/keyring.h"
#include "evidence/stamp.h"

/* What a ledger says of one run. */
struct run_record {
	struct item run;
	uint64_t armed; /* the line's number; UINT64_MAX for one that is pending, or 0 */
	bool is_sealed;
	bool is_deleted;
	bool is_discarded;
	bool has_two_hashes;
	bool failed;
	uint64_t sealed; /* the line's number, or 0; as is the next */
	uint64_t deleted;
	int64_t armed_at;
	int64_t ended;
	struct digest bundle;
};

struct stated_ages {
	uint64_t seq;
	int64_t ages[2]; /* by whether the run failed */
};

struct ledger_chain {
	char id[LEDGER_ID_LEN + 1]; /* "" until a line is believed, unless the caller knows it */
	struct keyring ring;
	struct audit_result found;
	struct map lines; /* by number */
	struct map runs;  /* by "NAME/RUN-ID", to struct run_record */
	struct stated_ages *ages;
	size_t age_count;
	struct ledger_head last;
	int64_t first_time;
	int64_t last_time;
	int64_t stamped; /* the time of the latest stamp that holds, or NEVER */
	char host[80];
	struct digest first_key;
	struct digest last_key;
	bool must_be_in_order; /* as in a host's own file */
	bool has_unknown_key;
	bool has_earlier_keys; /* than the ring had at first */
	uint64_t unreadable; /* these three count the lines since the last one that was believed */
	uint64_t wrongly_signed;
	uint64_t by_unknown_key;
	struct map retired; /* a key's fingerprint, to the line from which another was in force */
	struct map heads;   /* that this chain lacks: for each ledger, the latest */
	uint64_t forks;     /* lines and heads that differ from this chain's */
	char first_fork[200];
	uint64_t store_since; /* the line from which its host has used its latest store, or 0 */
	struct digest store;
};

void chain_init(struct ledger_chain *chain, const char *id, const struct keyring *ring);
void chain_free(struct ledger_chain *chain);

ledger_visitor chain_add_line;

/*
 * A key that is trusted also vouches for its own ledger's earlier keys. If lines were passed over
 * for want of those, this empties the chain, which keeps them, and returns true: read it all again.
 */
bool chain_restart(struct ledger_chain *chain);

/* For an entry that has no line yet. */
void chain_add_pending(struct ledger_chain *chain, const struct ledger_entry *entry);

/* Finds or adds. */
struct run_record *chain_run(struct ledger_chain *chain, const struct item *run);

/* witness is what has the head, as in "the store". */
void chain_note_head(struct ledger_chain *chain, const struct ledger_head *head,
		     const char *witness);

/* head is from the stamp's name. With a NULL trust, the stamp only counts as a head. */
void chain_add_stamp(struct ledger_chain *chain, const struct ledger_head *head,
		     const struct buffer *stamp, X509_STORE *trust);

/* The least that the host has kept such a run for since its seal, or otherwise if it never said. */
int64_t chain_shortest_age(const struct ledger_chain *chain, const struct run_record *record,
			   int64_t otherwise);

/* Moves what is wrong with the ledger itself into result. */
void chain_finish(struct ledger_chain *chain, struct audit_result *result);
