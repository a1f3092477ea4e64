/*
 * What other people's nftables tables would do with a guest's first packet. It follows their rules
 * as far as it understands them, and says where it does not.
 */
#pragma once

#include "firewall/policy/rule.h"

struct journey {
	struct target target;
	bool has_source;
	struct ip source;
	const char *tap;
	const char *bridge; /* "" if there is none; NULL if that is not known */
	bool to_host;
	bool to_router; /* which is this host */
	bool routed;    /* by this host, or shown to its IP hooks by br_netfilter */
};

enum fate {
	FATE_PASSES,
	FATE_UNSURE,
	FATE_DROPPED,
};

struct rivals *rivals_read(struct err *e);

/* Unless it passes, chain names the one to look at. */
enum fate rivals_judge(struct rivals *rivals, const struct journey *journey, char *chain,
		       size_t size);

void rivals_free(struct rivals **rivals);
#define scoped_rivals __attribute__((cleanup(rivals_free)))
