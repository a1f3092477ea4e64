#include "evidence/capture_facts.h"

#include <inttypes.h>

#include "core/buffer.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

const char *capture_mode(const json_t *manifest)
{
	return text_equal(json_get_text(manifest, "capture"), "inline") ? "inline" : "passive";
}

char *capture_describe(const json_t *manifest)
{
	const char *reason = json_get_text(manifest, "capture_reason");

	if (!*reason)
		return text_copy(capture_mode(manifest));
	return text_format("%s (%s)", capture_mode(manifest), reason);
}

struct frames_held frames_held_on(const json_t *interface)
{
	const json_t *held = json_object_get(interface, "frames_held");

	return (struct frames_held){ json_get_count(held, "from_guest"),
				     json_get_count(held, "to_guest") };
}

/* A sum that wrapped round could read as none held. */
static uint64_t add_capped(uint64_t a, uint64_t b)
{
	return a + b > INT64_MAX ? INT64_MAX : a + b;
}

struct frames_held frames_held_in(const json_t *manifest)
{
	const json_t *interfaces = json_object_get(manifest, "interfaces");
	struct frames_held sum = { 0 };

	if (!interfaces)
		return frames_held_on(manifest);
	json_each_item(interfaces, i, interface) {
		const struct frames_held held = frames_held_on(interface);

		sum.from_guest = add_capped(sum.from_guest, held.from_guest);
		sum.to_guest = add_capped(sum.to_guest, held.to_guest);
	}
	return sum;
}

json_t *frames_held_json(struct frames_held held)
{
	return json_build("{so so}", "from_guest", json_count(held.from_guest), "to_guest",
			  json_count(held.to_guest));
}

char *frames_held_describe(struct frames_held held)
{
	if (!held.from_guest && !held.to_guest)
		return NULL;
	return text_format("%" PRIu64 " frame%s from the guest, %" PRIu64
			   " to it; not recorded, so not passed on",
			   held.from_guest, text_plural(held.from_guest), held.to_guest);
}

const char *cut_cause_words(const char *cause)
{
	static const char *const words[][2] = {
		{ "recorder_silent", "the recorder died or was frozen" },
		{ "disk", "the disk was full or failing" },
		{ "disk_share", "max_disk was reached" },
		{ "cap_reached", "max_packets or max_serial was reached" },
		{ "disk_stalled", "the disk stalled until the ring was full" },
		{ "supervisor_stalled", "the supervisor did not run" },
		{ "nftables_busy", "the kernel's rules were locked by another change" },
		{ "rules_outdated", "the rules could not be updated" },
		{ "program_detached", "the recording program was detached from the tap" },
		{ "run_ending", "the run is ending" },
	};

	for (size_t i = 0; i < ARRAY_LEN(words); i++) {
		if (text_equal(cause, words[i][0]))
			return words[i][1];
	}
	return cause;
}

char *cut_causes_describe(const json_t *policy)
{
	scoped_buffer struct buffer text = { 0 };

	json_each_member(json_object_get(policy, "cut_causes"), cause, count) {
		if (json_integer_value(count) > 0)
			buffer_format(&text, "%s%s (%lld)", text.len ? ", " : "",
				      cut_cause_words(cause), json_integer_value(count));
	}
	return text.len ? text_escape(text.data) : NULL;
}
