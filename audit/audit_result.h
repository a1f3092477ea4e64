/* What an audit has found in one place: on this host, or in the store. */
#pragma once

#include "evidence/item.h"

/* docs/ledger.md explains each. */
enum audit_problem {
	AUDIT_REMOVED,
	AUDIT_REPLACED,
	AUDIT_NEVER_SEALED,
	AUDIT_UNLISTED,
	AUDIT_CUT,
	AUDIT_FORKED,
	AUDIT_DAMAGED,
	AUDIT_UNCHECKED, /* no problem, but no answer either */
};

/* The runs that have no problem. */
enum audit_count {
	COUNT_PRESENT,
	COUNT_EXPIRED,
	COUNT_OPEN,
	COUNT_BEFORE_LEDGER,
	COUNT_FOREIGN, /* another host's bundle in this state folder */
	AUDIT_COUNTS,
};

struct audit_result {
	json_t *problems; /* of { problem, run, ledger, text } */
	json_t *unchecked;
	json_t *ledgers; /* of { ledger, host, lines, sha256, time, stamped } */
	uint64_t counts[AUDIT_COUNTS];
};

void audit_result_init(struct audit_result *result);
void audit_result_free(struct audit_result *result);
#define scoped_audit_result __attribute__((cleanup(audit_result_free)))

/* ledger is an id, or "". */
void audit_add_for_ledger(struct audit_result *result, enum audit_problem problem,
			  const char *ledger, const char *fmt, ...) printf_like(4, 5);

/* The text follows the run's name. */
void audit_add_for_run(struct audit_result *result, enum audit_problem problem, const char *ledger,
		       const struct item *run, const char *text);

/* Moves the problems of from, and its ledgers. */
void audit_result_take(struct audit_result *result, struct audit_result *from);
