#include "firewall/replay/replay_state.h"

#include "core/buffer.h"
#include "core/json.h"
#include "core/mem.h"

const struct entry *replay_entry(struct policy_replay *r, struct frame_decision j,
				 const char *counter)
{
	const bool flags[] = { j.forged, j.network_cut, j.built_in, j.probes_other_address,
			       j.caught, j.simulated };
	const char *const texts[] = { j.rule, j.label, counter };
	size_t starts[ARRAY_LEN(texts)];
	scoped_buffer struct buffer key = { 0 };
	bool fresh;

	buffer_add(&key, &j.action, sizeof(j.action));
	buffer_add(&key, flags, sizeof(flags));
	for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
		starts[i] = key.len;
		buffer_text(&key, texts[i] ? texts[i] : "");
		buffer_add(&key, "", 1);
	}

	struct entry *entry = map_add(&r->entries, key.data, key.len, &fresh);
	const char *kept = map_key(&r->entries, entry);

	j.rule = j.rule ? kept + starts[0] : NULL;
	j.label = j.label ? kept + starts[1] : NULL;
	if (fresh)
		*entry = (struct entry){ j,
					 counter ? map_add_text(&r->counts, counter, NULL) : NULL };
	return entry;
}

uint64_t replay_dropped(const struct policy_replay *r, enum reason reason)
{
	return json_get_count(json_object_get(r->record, "dropped"), reason_name(reason));
}
