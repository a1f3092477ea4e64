#include "agent/supervisor/lease_cause.h"

const char *lease_cause_name(enum lease_cause cause)
{
	static const char *const names[LEASE_CAUSES] = {
		[CAUSE_RECORDER_SILENT] = "recorder_silent",
		[CAUSE_DISK] = "disk",
		[CAUSE_DISK_SHARE] = "disk_share",
		[CAUSE_CAP_REACHED] = "cap_reached",
		[CAUSE_DISK_STALLED] = "disk_stalled",
		[CAUSE_SUPERVISOR_STALLED] = "supervisor_stalled",
		[CAUSE_NFTABLES_BUSY] = "nftables_busy",
		[CAUSE_RULES_OUTDATED] = "rules_outdated",
		[CAUSE_PROGRAM_DETACHED] = "program_detached",
		[CAUSE_RUN_ENDING] = "run_ending",
	};

	return names[cause];
}
