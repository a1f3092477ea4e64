/* Whether one rule of a foreign table matches a test packet, and what it then does. */
#pragma once

#include <libnftnl/expr.h>
#include <libnftnl/rule.h>

#include "firewall/policy/rule.h"

struct test_packet {
	struct target target;
	bool has_source;
	struct ip source;
	const char *tap;
	const char *bridge; /* "" if there is none; NULL if that is not known */
	bool to_host;
	bool to_router; /* which is this host */
	bool routed;    /* by this host, or shown to its IP hooks by br_netfilter */
};

enum truth {
	TRUTH_NO,
	TRUTH_MAYBE,
	TRUTH_YES,
};

struct foreign_step {
	enum truth matches;
	int verdict; /* NF_ or NFT_; NFT_CONTINUE for none */
	const char *chain;
	bool by_map; /* a verdict map decides, so the verdict may be any */
};

/* nft is for reading the sets that the rule looks at. */
struct foreign_step foreign_step(int nft, struct nftnl_rule *rule,
				 const struct test_packet *packet);
