/* What the rules did to a frame, as the policy replay tells it. */
#pragma once

#include "decode/packet.h"

enum action {
	ACTION_OBSERVED, /* nothing was enforced */
	ACTION_ALLOWED,
	ACTION_BLOCKED,
};

/* Equal ones are the same object, and live as long as their replay. */
struct frame_decision {
	enum action action;
	const char *rule;  /* or a reason such as "forged_ip"; may be NULL */
	const char *label; /* or NULL */
	bool forged;
	bool forged_mac;           /* by its MAC, which nothing routine explains */
	bool network_cut;          /* the policy allows it, but the network was cut */
	bool built_in;             /* one of the denials that every policy has */
	bool probes_other_address; /* as if of its own address, but for another's */
	bool caught;               /* it went to the gateway, and not to its address */
	bool simulated;            /* whatever answered it was the simulation */
};

/* What is known of the flow that a frame belongs to. */
struct replay_flow {
	bool inbound; /* the network opened it; with first, a guess that the replay may correct */
	bool first;   /* this is its first frame in the capture */
	bool later_fragment; /* and its ports are those of the first */
	bool first_passed;
	uint32_t epoch; /* these two are the replay's own memory */
	const struct entry *decided;
};
