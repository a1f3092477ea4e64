/* Changes to nftables, gathered into one batch that the kernel takes whole or not at all. */
#pragma once

#include "core/json.h"
#include "firewall/compile/table.h"
#include "firewall/kernel/table_names.h"
#include "firewall/netlink.h"

/* NFT_TABLE_F_OWNER and NFT_TABLE_F_PERSIST; the second is newer than Debian 12's headers. */
#define TABLE_OWNED 0x2U
#define TABLE_OWNED_AND_PERSISTENT (TABLE_OWNED | 0x4U)

struct batch {
	char *data;
	size_t len;
	size_t room;
	struct nlmsghdr *open; /* the message being built */
	uint32_t messages;
};

/* A table, or with name something in it. */
struct place {
	enum table_family family;
	const char *table;
	const char *name;
	bool verbatim; /* the table is from an earlier version, and has the bare name */
};

/* What the kernel calls the place's table. */
struct kernel_name place_table(const struct place *place);

/* Opens a socket for batches and dumps. The tables that it creates as owned are tied to it. */
must_check int nft_open(struct err *e);

void batch_free(struct batch *batch);
#define scoped_batch __attribute__((cleanup(batch_free)))

/* Starts a message, with room for 64 KiB of attributes. type is an NFT_MSG_ constant. */
struct nlmsghdr *batch_message(struct batch *batch, uint16_t type, enum table_family family,
			       uint16_t flags);

/* Sends the batch and checks every answer. The error's code is that of the first refusal. */
must_check int batch_commit(struct batch *batch, int nft, struct err *e);

/* Dumps what type (an NFT_MSG_GET constant) lists at a place. A table that is absent is empty. */
must_check int nft_dump(int nft, uint16_t type, const struct place *place, netlink_visitor *visit,
			void *context);

/* The same for a table's quotas. A dump of all its objects takes seconds if they are many. */
must_check int nft_dump_quotas(int nft, const struct place *table, netlink_visitor *visit,
			       void *context);

/*
 * Visits those of a table's counters that exist, out of the keys of names. The time grows only with
 * their number, whereas a dump walks every table's objects again for each page of its answer.
 */
must_check int nft_get_counters(int nft, const struct place *table, json_t *names,
				netlink_visitor *visit, void *context);

/* Fills an empty object from one or more dumps, and returns as netlink_dump. */
typedef int nft_reader(int nft, json_t *into, const void *context);

/* Repeats a reading that a change to the rules interrupted. NULL with e set. */
json_t *nft_read_settled(int nft, nft_reader *read, const void *context, struct err *e);

const struct nlattr *nft_attribute(const struct nlmsghdr *message, uint16_t type);

/* Every message names its table first, by the kernel's name. */
const char *nft_table_of(const struct nlmsghdr *message);
