#include "agent/supervisor/backup_start.h"

#include "agent/host/guest_liveness.h"
#include "core/clock.h"
#include "core/json.h"

void backup_start_advance(struct run *run)
{
	struct spec *spec = run->spec;

	if (!spec->guest.paused_for_backup ||
	    (!run->definition.backup_is_over && !inputs_heard_guest(&run->inputs)))
		return;
	spec->guest.paused_for_backup = false;
	run->timeout_from = run->bundle_since = spec->saved_at = clock_steady();
	bundle_event(&run->bundle, "guest_resumed", NULL);
	spool_note_start(run->spool, spec->name, true);
	run_save_spec(run);
}

/* The others could be why nothing was heard of the guest. */
static bool has_only_gaps_of_absence(const json_t *manifest)
{
	json_each_item(json_object_get(manifest, "gaps"), i, gap) {
		const enum gap_cause cause = gaps_cause_of(gap);

		if (cause != GAP_NO_INTERFACE && cause != GAP_SERIAL_NEVER_CONNECTED &&
		    cause != GAP_SERIAL_LATE)
			return false;
	}
	return true;
}

static bool has_operators_file(const json_t *manifest)
{
	json_each_item(json_object_get(manifest, "attachments"), i, attachment) {
		if (!*json_get_text(attachment, "kind"))
			return true;
	}
	return false;
}

bool backup_start_left_nothing(const struct run *run)
{
	const json_t *manifest = run->bundle.manifest;

	return run->spec->guest.paused_for_backup && run->end <= END_NO_INTERFACE &&
	       has_only_gaps_of_absence(manifest) && !has_operators_file(manifest) &&
	       !guest_has_process(&run->spec->guest);
}
