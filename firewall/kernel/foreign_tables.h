/*
 * What other people's nftables tables would do with a guest's first packet. It follows their rules
 * as far as it understands them, and says where it does not.
 */
#pragma once

#include "firewall/kernel/foreign_rule.h"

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
