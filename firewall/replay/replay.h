/*
 * Says afterwards what the rules did to each frame of a bundle, from its policies and the history
 * of its lease. It works from the bundle alone, and looks nothing up.
 */
#pragma once

#include "evidence/input_reader.h"
#include "firewall/replay/frame_decision.h"

/* Without a policy, or for a capture file, it only observes. NULL on error. */
struct policy_replay *replay_open(const struct input_reader *input, struct err *e);

struct judge replay_flow(struct policy_replay *replay);

/*
 * After the last frame: how its judgements compare with the kernel's counters, as "counters" in
 * docs/report.schema.json.
 */
json_t *replay_audit(const struct policy_replay *replay);

/* How many frames so far the kernel should have counted along with one that was judged so. */
uint64_t replay_count(const struct frame_decision *decision);

/* After the last frame: whether it did, for a frame that had that count. */
bool replay_counted(const struct policy_replay *replay, const struct frame_decision *decision,
		    uint64_t count);

/* The lines of a policy that no flow would show, as { listen, routers[], dhcp[], limits[] }. */
json_t *replay_settings(const struct policy_replay *replay);

void replay_close(struct policy_replay **replay);
#define scoped_replay __attribute__((cleanup(replay_close)))
