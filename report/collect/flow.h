/* The flows that are being followed. */
#pragma once

#include "report/collect/flow_decode.h"

/* Past this the least recently used are let go, so that a flood does not blind the rest. */
#define FLOWS_MAX 100000

struct flow {
	struct replay_flow judged;
	bool has_ports;
	bool used;          /* since it was last up for eviction */
	bool over;          /* as far as can be told */
	bool passed;        /* some frame of the guest's was not blocked */
	uint8_t replies;    /* datagrams from the network that the guest may still refuse */
	enum excuse excuse; /* these three are of the guest's last frame */
	const struct frame_decision *decision;
	const char *noise;
	struct decoding decoding;
};

struct flows {
	struct tables *tables;
	struct map table;
	struct decoders decoders;
	int64_t now; /* for the caller to set */
};

void flows_init(struct flows *flows, struct tables *tables, struct http_bodies *bodies);

/* Finds or starts the flow of an IP packet, and settles *side if that is unknown. */
struct flow *flows_find(struct flows *flows, const struct packet *packet, uint32_t nic,
			enum side *side);

/* Whether the network did send a datagram like this one. Each that it sent counts once. */
bool flows_take_reply(struct flows *flows, const struct packet *packet, uint32_t nic);

/* Decodes what still waits, and frees it all. */
void flows_finish(struct flows *flows);
