/*
 * Says afterwards what the rules did to each frame of a bundle, from its policies and the history
 * of its lease. It works from the bundle alone, and looks nothing up.
 */
#pragma once

#include "firewall/replay/frame_decision.h"

/* Without a policy, or for a capture file, it only observes. NULL on error. */
struct referee *referee_open(const struct dossier *dossier, struct err *e);

struct judge referee_judge(struct referee *referee);

/*
 * After the last frame: how its judgements compare with the kernel's counters, as "counters" in
 * docs/report.schema.json.
 */
json_t *referee_audit(const struct referee *referee);

/* How many frames so far the kernel should have counted along with one that was judged so. */
uint64_t referee_tally(const struct judgement *judgement);

/* After the last frame: whether it did, for a frame that had that tally. */
bool referee_counted(const struct referee *referee, const struct judgement *judgement,
		     uint64_t tally);

/* The lines of a policy that no flow would show, as { listen, routers[], dhcp[], limits[] }. */
json_t *referee_settings(const struct referee *referee);

void referee_close(struct referee **referee);
#define scoped_referee __attribute__((cleanup(referee_close)))
