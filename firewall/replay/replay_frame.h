/* What the rules do with one frame, on a tap that has its lease. */
#pragma once

#include "firewall/replay/replay_state.h"

const struct entry *replay_from_guest(struct policy_replay *replay, const struct nic_spec *nic,
				      const struct packet *packet, struct replay_flow *flow);
const struct entry *replay_to_guest(struct policy_replay *replay, const struct packet *packet,
				    struct replay_flow *flow);

/* With no rules, only forgery is told. nic is NULL for a frame to the guest. */
const struct entry *replay_observe(struct policy_replay *replay, const struct nic_spec *nic,
				   const struct packet *packet);
