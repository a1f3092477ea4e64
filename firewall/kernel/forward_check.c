#include "firewall/kernel/forward_check.h"

#include "firewall/compile/compile.h"
#include "firewall/compile/terms.h"
#include "firewall/kernel/encode.h"

int forward_check(int nft, struct err *e)
{
	scoped_ruleset struct ruleset ruleset = { .count = 1 };
	scoped_batch struct batch batch = { 0 };
	struct table *table = &ruleset.tables[FAMILY_NETDEV];
	const struct place place = { FAMILY_NETDEV, table->name.text, NULL };

	table_init(table, FAMILY_NETDEV, &(struct table_name){ TABLE_PREFIX "forward_check" });
	struct chain *chain = table_chain(table, symbol("unhooked"));

	RULE(chain, forward_to(1));
	encode_table(&batch, &place, 0);
	encode_chain(&batch, table, chain);
	encode_rules(&batch, table, chain);
	encode_delete(&batch, NFT_MSG_DELTABLE, &place);
	return batch_commit(&batch, nft, e) < 0 ? err_wrap(e, "the rules cannot forward a frame")
						: 0;
}
