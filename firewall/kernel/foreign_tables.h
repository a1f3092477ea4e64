/*
 * What other people's nftables tables would do with a guest's first packet. It follows their rules
 * as far as it understands them, and says where it does not.
 */
#pragma once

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

enum foreign_verdict {
	VERDICT_PASS,
	VERDICT_UNSURE,
	VERDICT_DROP,
};

struct foreign_tables *foreign_tables_read(struct err *e);

/* Unless it passes, chain names the one to look at. */
enum foreign_verdict foreign_tables_judge(struct foreign_tables *tables,
					  const struct test_packet *packet, char *chain,
					  size_t size);

void foreign_tables_free(struct foreign_tables **tables);
#define scoped_foreign_tables __attribute__((cleanup(foreign_tables_free)))
