/* Learning the guest's link from its frames: its lease, its neighbours, and who is beyond them. */
#pragma once

#include "firewall/policy/policy.h"
#include "report/tables/tables.h"

/* Call it for every frame, once its side is known and it is judged. manifest may be NULL. */
void link_watch(struct link_facts *link, const json_t *manifest, const struct captured *frame,
		const struct packet *packet, const struct frame_decision *decision);

/* The same for a DHCP answer from before a rollover. Of those, only the last lease holds. */
void link_watch_earlier(struct link_facts *link, const json_t *manifest, uint32_t nic,
			const struct packet *packet);

/* Whether a guest's packet is from, or probes for, a lease that differs from its `ip`. */
bool link_uses_other_lease(const struct link_facts *link, uint32_t nic,
			   const struct packet *packet);

/* Whether a packet is for a group or a broadcast that no router passes on. */
bool link_is_called(const struct packet *packet);

/* Whether something has shown that the address is on the link. */
bool link_holds(const struct link_facts *link, const struct policy *policy, const struct ip *ip);

bool link_has_router(const struct link_facts *link, const struct policy *policy,
		     const struct ip *ip);
