#include "evidence/gaps.h"

#include <inttypes.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

static const struct {
	const char *name;
	const char *meaning;
} causes[GAP_CAUSES] = {
	[GAP_RING_OVERFLOW] = { "ring_overflow", "frames came faster than they could be written" },
	[GAP_UNSEEN] = { "unseen", "the link counted frames that never reached the ring" },
	[GAP_TRUNCATED] = { "truncated", "frames too large for the ring were cut" },
	[GAP_PACKET_CAP] = { "packet_cap", "max_packets was reached" },
	[GAP_SERIAL_CAP] = { "serial_cap", "max_serial was reached" },
	[GAP_LOW_SPACE] = { "low_space", "free disk space fell to min_free" },
	[GAP_DISK_SHARE] = { "disk_share", "the guest's bundles reached max_disk" },
	[GAP_DISK_FULL] = { "disk_full", "the disk had no space left" },
	[GAP_WRITE_ERROR] = { "write_error", "the disk reported an error" },
	[GAP_BACKLOG] = { "backlog", "the disk stalled, and the guest must not" },
	[GAP_RECORDER_CRASH] = { "recorder_crash", "the recorder died" },
	[GAP_NOT_DRAINED] = { "not_drained", "frames entered the ring but were never written" },
	[GAP_INTERRUPTED] = { "interrupted", "the run was killed; nothing is known after this" },
	[GAP_NO_INTERFACE] = { "no_interface", "the interface never came up" },
	[GAP_LINK_UNUSABLE] = { "link_unusable", "a link of this name could not be recorded" },
	[GAP_LINK_RENAMED] = { "link_renamed",
			       "the link was renamed or moved away, and lives on unseen" },
	[GAP_LINK_NOT_RECORDED] = { "link_not_recorded", "a NIC was added to the running guest" },
	[GAP_NIC_WITHOUT_TAP] = { "nic_without_tap",
				  "a NIC with no tap was added to the running guest, and was "
				  "neither contained nor recorded" },
	[GAP_LINK_EVENTS_LOST] = { "link_events_lost", "a link may have come and gone unseen" },
	[GAP_SERIAL_NEVER_CONNECTED] = { "serial_never_connected",
					 "the console could never be opened" },
	[GAP_SERIAL_NOT_SERVED] = { "serial_not_served",
				    "the socket served another client, or nobody" },
	[GAP_SERIAL_LATE] = { "serial_late", "output before the connection is lost" },
	[GAP_SERIAL_DISCONNECTED] = { "serial_disconnected",
				      "the recorder was cut off the console" },
	[GAP_SERIAL_ROTATION] = { "serial_rotation",
				  "the file was replaced or cut before it was read" },
	[GAP_RULES_REMOVED] = { "rules_removed",
				"the guest was not contained until its rules were back" },
	[GAP_GATEWAY_DOWN] = { "gateway_down",
			       "the gateway died; nothing passed while it was down, and its open "
			       "connections have no last line" },
	[GAP_GATEWAY_LOG] = { "gateway_log", "the gateway's log was full or failed, so it refused "
					     "all that was new" },
	[GAP_EVENTS_LOST] = { "events_lost", "lines of events.jsonl could not be written" },
	[GAP_FILE_CHANGED] = { "file_changed", "the file was changed or removed before the seal" },
};

static const char *const unit_names[] = { [UNIT_FRAMES] = "frames",
					  [UNIT_BYTES] = "bytes",
					  [UNIT_EVENTS] = "events",
					  [UNIT_FILES] = "files" };

static const char *const completeness_names[] = {
	[COMPLETE] = "complete", [COMPLETE_BUT_GAPS] = "gaps", [FAILED] = "failed"
};

static json_t *last_alike(const json_t *gaps, const struct gap *gap)
{
	for (size_t i = json_array_size(gaps); i-- > 0;) {
		json_t *entry = json_array_get(gaps, i);

		if (text_equal(json_get_text(entry, "cause"), causes[gap->cause].name) &&
		    text_equal(json_get_text(entry, "source"), gap->source))
			return entry;
	}
	return NULL;
}

void gaps_add(json_t *gaps, const struct gap *gap)
{
	json_t *last = last_alike(gaps, gap);

	if (last && (json_array_size(gaps) >= GAPS_LISTED ||
		     strcmp(json_get_text(last, "until"), clock_format(gap->from).text) >= 0)) {
		json_put(last, "until", json_time(gap->until));
		json_put(last, "count", json_count(json_get_count(last, "count") + gap->count));
		if (gap->estimate)
			json_put(last, "exact", json_false());
		return;
	}
	json_push(gaps, json_build("{ss so so so so ss sb}", "cause", causes[gap->cause].name,
				   "source", json_text(gap->source), "time", json_time(gap->from),
				   "until", json_time(gap->until), "count", json_count(gap->count),
				   "unit", unit_names[gap->unit], "exact", !gap->estimate));
}

enum gap_cause gaps_cause_of(const json_t *entry)
{
	size_t cause = 0;

	while (cause < GAP_CAUSES && !text_equal(causes[cause].name, json_get_text(entry, "cause")))
		cause++;
	return (enum gap_cause)cause;
}

char *gaps_describe(const json_t *entry)
{
	const char *cause = json_get_text(entry, "cause");
	const uint64_t count = json_get_count(entry, "count");
	const bool exact = json_get_flag(entry, "exact");
	const enum gap_cause known = gaps_cause_of(entry);
	const char *meaning =
		known < GAP_CAUSES ? causes[known].meaning : "unknown to this version";
	scoped_free char *amount = exact || count
					   ? text_format("%s%" PRIu64, exact ? "" : "about ", count)
					   : text_copy("an unknown number of");
	scoped_free char *unit = text_copy(json_get_text(entry, "unit"));

	/* The manifest has the plural. */
	if (count == 1 && text_ends(unit, "s"))
		unit[strlen(unit) - 1] = '\0';
	scoped_free char *line =
		text_format("%s on %s at %s, %s %s: %s", cause, json_get_text(entry, "source"),
			    json_get_text(entry, "time"), amount, unit, meaning);

	return text_escape(line);
}

const char *completeness_name(enum completeness completeness)
{
	return completeness_names[completeness];
}

enum completeness completeness_of(const json_t *manifest)
{
	const char *name = json_get_text(manifest, "completeness");

	if (text_equal(name, completeness_names[COMPLETE]))
		return COMPLETE;
	return text_equal(name, completeness_names[COMPLETE_BUT_GAPS]) ? COMPLETE_BUT_GAPS : FAILED;
}

enum status completeness_status(enum completeness completeness)
{
	if (completeness == COMPLETE)
		return STATUS_OK;
	return completeness == FAILED ? STATUS_FAILURE : STATUS_FINDING;
}
