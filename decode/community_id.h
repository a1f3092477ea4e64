/* Version 1 of the Community ID, with seed 0: the name that Zeek, Suricata and Wireshark give a
 * flow. */
#pragma once

#include "decode/packet.h"

/* The same in both directions, but for ICMP that has no counterpart. Without padding. */
struct community_tuple {
	struct ip addresses[2];
	uint16_t ports[2];
	uint16_t protocol;
	uint16_t has_ports;
};

struct community_id {
	char text[32];
};

/* For a sound IP packet that is not a later fragment. */
struct community_tuple community_tuple_of(const struct packet *packet);
struct community_id community_id_of(const struct community_tuple *tuple);
