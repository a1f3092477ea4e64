/* The verdict on a run, and every reason that can lead to one. */
#pragma once

#include "firewall/replay/replay.h"
#include "report/summary/sections.h"

/* The worst first. A failed run may still have caught the guest at something. */
enum verdict_level {
	SUSPICIOUS,
	NOT_ANALYSED,
	NEEDS_A_LOOK,
	NO_RED_FLAGS,
};

enum verdict_code {
	CODE_BLOCKED,
	CODE_FORGED,
	CODE_SECCOMP_KILL,
	CODE_FAILED,
	CODE_NO_LIFE,
	CODE_UNSEALED,
	CODE_GAPS,
	CODE_DEADLINE,
	CODE_COMMAND,
	CODE_NETWORK_CUT,
	CODE_PANIC,
	CODE_AUDITED,
	CODE_REMOVED,
	CODE_COUNTERS,
	CODE_CUT,
	CODE_OVER_LIMIT,
	CODE_NO_ADDRESS,
	CODE_OTHER_LEASE,
	CODE_NO_ROUTER,
	CODE_NO_RESOLVER,
	CODE_UNDECODED,
	CODE_FINDINGS,
	CODE_HELD,
	CODE_CERTIFICATE,
	CODE_JOB,
};

struct verdict {
	enum verdict_level level;
	uint32_t codes;        /* a bit for each that some reason has */
	uint32_t not_analysed; /* not 0 if some reason says so, also below a worse one */
};

static inline bool verdict_has(struct verdict verdict, enum verdict_code code)
{
	return verdict.codes >> code & 1;
}

const char *verdict_name(enum verdict_level level);

/* Adds verdict, reasons and caution to a head that has all else. */
struct verdict verdict_decide(struct report *report, const struct counter_audit *audit);
