/* Why a guest has no lease. The names are public interface. */
#pragma once

enum lease_cause {
	CAUSE_NONE,
	CAUSE_RECORDER_SILENT,
	CAUSE_DISK,
	CAUSE_DISK_SHARE,
	CAUSE_CAP_REACHED,
	CAUSE_DISK_STALLED,
	CAUSE_SUPERVISOR_STALLED,
	CAUSE_NFTABLES_BUSY, /* only of a lease that ran out */
	/* The main loop's vetoes. */
	CAUSE_RULES_OUTDATED,
	CAUSE_PROGRAM_DETACHED,
	CAUSE_RUN_ENDING,
	LEASE_CAUSES,
};

/* NULL for CAUSE_NONE. */
const char *lease_cause_name(enum lease_cause cause);
