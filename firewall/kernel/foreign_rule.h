/* What foreign_tables.c and foreign_rule.c share. */
#pragma once

#include <libnftnl/expr.h>
#include <libnftnl/rule.h>

#include "firewall/kernel/foreign_tables.h"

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
