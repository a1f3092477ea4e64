#include "agent/supervisor/lease_record.h"

#include <string.h>

#include "core/json.h"

void lease_record_add(struct lease_record *record, const struct inputs *inputs,
		      const struct lease_change *change)
{
	static const char *const events[] = { [LEASE_GRANTED] = "lease_granted",
					      [LEASE_WITHDRAWN] = "lease_withdrawn",
					      [LEASE_LAPSED] = "lease_lapsed" };
	json_t *taps = json_build("[]");

	for (uint32_t i = 0; i < inputs->nic_count; i++) {
		if (change->nics >> i & 1)
			json_push(taps, json_text(inputs->nics[i].spec.name));
	}
	bundle_event(inputs->bundle, events[change->kind],
		     json_build("{so ss? so}", "interfaces", taps, "reason",
				lease_cause_name(change->cause), "at", json_time(change->at)));
	if (change->cause != CAUSE_NONE && change->cause != CAUSE_RUN_ENDING)
		record->cuts[change->cause]++;
}

void lease_record_describe(const struct lease_record *record, json_t *policy)
{
	json_t *causes = json_build("{}");
	uint64_t cuts = 0;

	for (enum lease_cause cause = 0; cause < LEASE_CAUSES; cause++) {
		if (record->cuts[cause])
			json_put(causes, lease_cause_name(cause), json_count(record->cuts[cause]));
		cuts += record->cuts[cause];
	}
	json_merge(policy,
		   json_build("{sb ss? so so}", "network_open", lease_is_held(&record->lease),
			      "closed_because", lease_cause_name(record->lease.refusal),
			      "network_cuts", json_count(cuts), "cut_causes", causes));
}

void lease_record_roll(struct lease_record *record)
{
	const enum lease_cause cause = record->lease.refusal;

	memset(record->cuts, 0, sizeof(record->cuts));
	/* The caps start again. */
	if (cause != CAUSE_NONE && cause != CAUSE_CAP_REACHED && cause != CAUSE_RUN_ENDING)
		record->cuts[cause]++;
}
