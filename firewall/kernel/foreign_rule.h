/* What rivals.c and rivals_match.c share. */
#pragma once

#include <libnftnl/expr.h>
#include <libnftnl/rule.h>

#include "firewall/kernel/foreign_tables.h"

enum truth {
	TRUTH_NO,
	TRUTH_MAYBE,
	TRUTH_YES,
};

struct rival_step {
	enum truth matches;
	int verdict; /* NF_ or NFT_; NFT_CONTINUE for none */
	const char *chain;
	bool by_map; /* a verdict map decides, so the verdict may be any */
};

/* nft is for reading the sets that the rule looks at. */
struct rival_step rival_step(int nft, struct nftnl_rule *rule, const struct journey *journey);
