/*
 * Tables, and the things in them, as messages of a batch.
 *
 * "nft list ruleset" turns them back into text, and a host that has saved that text has no firewall
 * at all unless every line of it loads. Where a rule is encoded in a roundabout way, that is why.
 */
#pragma once

#include "firewall/kernel/batch.h"

/* Adding what exists already changes nothing. */
void encode_table(struct batch *batch, const struct place *table, uint32_t flags);
void encode_counter(struct batch *batch, const struct place *counter);
void encode_quota(struct batch *batch, const struct table *table);
void encode_chain(struct batch *batch, const struct table *table, const struct chain *chain);
void encode_rules(struct batch *batch, const struct table *table, const struct chain *chain);

/* With its elements. */
void encode_set(struct batch *batch, const struct table *table, const struct set *set);

/* A link's index, as an element for encode_elements. */
struct element encode_index(int index);

/* type is NFT_MSG_NEWSETELEM or NFT_MSG_DELSETELEM. timeout is in milliseconds, or 0. */
void encode_elements(struct batch *batch, uint16_t type, const struct place *set,
		     const struct element *elements, size_t count, size_t key_size,
		     uint64_t timeout);

/*
 * type is an NFT_MSG_DEL constant. DELRULE empties the named chain, or with no name all the
 * table's; DELSETELEM empties the named set. DELOBJ is for the quota.
 */
void encode_delete(struct batch *batch, uint16_t type, const struct place *place);
