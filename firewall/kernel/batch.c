#include "firewall/kernel/batch.h"

#include <arpa/inet.h>
#include <errno.h>
#include <libmnl/libmnl.h>
#include <libnftnl/common.h>
#include <limits.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#include "core/text.h"

#define READ_TRIES 20
/* The answers to so many fit into a socket's usual buffer. */
#define QUESTIONS_AT_ONCE 32
#define QUESTION_ROOM (64 + NFT_TABLE_MAXNAMELEN + NFT_OBJ_MAXNAMELEN)
#define MESSAGE_ROOM ((size_t)80 * 1024)

static const uint16_t kernel_families[FAMILIES] = { [FAMILY_NETDEV] = NFPROTO_NETDEV,
						    [FAMILY_BRIDGE] = NFPROTO_BRIDGE,
						    [FAMILY_INET] = NFPROTO_INET };

struct kernel_name place_table(const struct place *place)
{
	struct kernel_name name;

	if (!place->verbatim)
		return kernel_table_name(place->table);
	TEXT_PUT(name.text, "%s", place->table);
	return name;
}

int nft_open(struct err *e)
{
	const int nft = netlink_open(NETLINK_NETFILTER, 0);

	return nft < 0 ? err_set(e, errno,
				 "cannot reach nftables (does the kernel have nf_tables?)")
		       : nft;
}

void batch_free(struct batch *batch)
{
	free(batch->data);
	*batch = (struct batch){ 0 };
}

static char *make_room(struct batch *batch)
{
	if (batch->open)
		batch->len += batch->open->nlmsg_len;
	batch->open = NULL;
	if (batch->room < batch->len + MESSAGE_ROOM) {
		batch->room = 2 * batch->len + MESSAGE_ROOM;
		batch->data = mem_resize(batch->data, batch->room, 1);
	}
	return batch->data + batch->len;
}

struct nlmsghdr *batch_message(struct batch *batch, uint16_t type, enum table_family family,
			       uint16_t flags)
{
	if (!batch->messages)
		batch->open = nftnl_batch_begin(make_room(batch), 0);
	char *at = make_room(batch);

	batch->open =
		nftnl_nlmsg_build_hdr(at, type, kernel_families[family], flags, ++batch->messages);
	return batch->open;
}

struct answers {
	uint32_t last;
	bool confirmed;
	int error;
	uint16_t refused_type;
};

static void on_answer(const struct nlmsghdr *message, void *context)
{
	struct answers *answers = context;
	const struct nlmsgerr *answer = mnl_nlmsg_get_payload(message);

	if (message->nlmsg_type != NLMSG_ERROR ||
	    mnl_nlmsg_get_payload_len(message) < sizeof(*answer))
		return;
	answers->confirmed |= answer->error == 0 && message->nlmsg_seq == answers->last;
	if (answer->error && !answers->error) {
		answers->error = -answer->error;
		answers->refused_type = NFNL_MSG_TYPE(answer->msg.nlmsg_type);
	}
}

static const char *thing_of(uint16_t type)
{
	static const char *const things[] = { "table", "chain", "rule", "set", "set element" };

	return type / 3U < ARRAY_LEN(things) ? things[type / 3] : "change";
}

int batch_commit(struct batch *batch, int nft, struct err *e)
{
	struct answers answers = { .last = batch->messages };

	if (!batch->messages)
		return 0;
	/* Every refusal is answered anyway; the last message's answer marks the end. */
	batch->open->nlmsg_flags |= NLM_F_ACK;
	char *end = make_room(batch);

	batch->len += nftnl_batch_end(end, batch->messages + 1)->nlmsg_len;
	const int size = batch->len < INT_MAX / 4 ? (int)(batch->len + MESSAGE_ROOM) : INT_MAX / 2;

	if (setsockopt(nft, SOL_SOCKET, SO_SNDBUFFORCE, &size, sizeof(size)) < 0)
		setsockopt(nft, SOL_SOCKET, SO_SNDBUF, &size, sizeof(size));
	if (send(nft, batch->data, batch->len, 0) != (ssize_t)batch->len)
		return err_set(e, errno, "cannot send the rules to the kernel");
	/* The kernel has done all its work by the time send returns. */
	bool whole = true;

	for (char byte; recv(nft, &byte, 1, MSG_PEEK | MSG_DONTWAIT) >= 0 || errno == ENOBUFS;)
		whole &= netlink_drain(nft, on_answer, &answers);
	if (answers.error)
		return err_set(e, answers.error, "nftables refused a %s",
			       thing_of(answers.refused_type));
	return whole && answers.confirmed ? 0 : err_set(e, 0, "nftables did not confirm the rules");
}

const struct nlattr *nft_attribute(const struct nlmsghdr *message, uint16_t type)
{
	return netlink_attribute(message, sizeof(struct nfgenmsg), type);
}

const char *nft_table_of(const struct nlmsghdr *message)
{
	return netlink_text(nft_attribute(message, NFTA_TABLE_NAME));
}

struct filtered {
	const char *table; /* "" for all */
	netlink_visitor *visit;
	void *context;
};

/* The kernel filters some dumps by table, and not others. */
static void on_dumped(const struct nlmsghdr *message, void *context)
{
	const struct filtered *filtered = context;

	if (!*filtered->table || text_equal(nft_table_of(message), filtered->table))
		filtered->visit(message, filtered->context);
}

static int dump(int nft, uint16_t type, uint32_t object_type, const struct place *place,
		netlink_visitor *visit, void *context)
{
	_Alignas(struct nlmsghdr) char buffer[1024];
	struct nlmsghdr *request =
		nftnl_nlmsg_build_hdr(buffer, type, kernel_families[place->family], 0, 0);
	const struct kernel_name table =
		place->table ? place_table(place) : (struct kernel_name){ 0 };

	if (place->table)
		mnl_attr_put_strz(request, NFTA_TABLE_NAME, table.text);
	if (place->name)
		mnl_attr_put_strz(request, NFTA_SET_ELEM_LIST_SET, place->name);
	if (object_type != NFT_OBJECT_UNSPEC)
		mnl_attr_put_u32(request, NFTA_OBJ_TYPE, htonl(object_type));
	const int result = netlink_dump(nft, request, on_dumped,
					&(struct filtered){ table.text, visit, context });

	return result < 0 && errno == ENOENT ? 0 : result;
}

int nft_dump(int nft, uint16_t type, const struct place *place, netlink_visitor *visit,
	     void *context)
{
	return dump(nft, type, NFT_OBJECT_UNSPEC, place, visit, context);
}

int nft_dump_quotas(int nft, const struct place *table, netlink_visitor *visit, void *context)
{
	return dump(nft, NFT_MSG_GETOBJ, NFT_OBJECT_QUOTA, table, visit, context);
}

struct questions {
	netlink_visitor *visit;
	void *context;
	_Alignas(struct nlmsghdr) char data[QUESTIONS_AT_ONCE * QUESTION_ROOM];
	size_t len;
	size_t open; /* not yet answered */
	int error;
};

static void on_question_answered(const struct nlmsghdr *message, void *context)
{
	struct questions *questions = context;

	questions->open--;
	if (message->nlmsg_type != NLMSG_ERROR)
		questions->visit(message, questions->context);
	else if (netlink_error(message) != ENOENT)
		questions->error = netlink_error(message);
}

/* The kernel has answered them all by the time send returns. */
static int ask(int nft, struct questions *questions)
{
	if (questions->len && send(nft, questions->data, questions->len, 0) < 0)
		return -1;
	questions->len = 0;
	if (!netlink_drain(nft, on_question_answered, questions) || questions->open)
		questions->error = ENOBUFS;
	errno = questions->error;
	return questions->error ? -1 : 0;
}

int nft_get_counters(int nft, const struct place *table, json_t *names, netlink_visitor *visit,
		     void *context)
{
	const struct kernel_name table_name = place_table(table);
	struct questions questions = { visit, context };

	json_each_member(names, name, unused) {
		struct nlmsghdr *request =
			nftnl_nlmsg_build_hdr(questions.data + questions.len, NFT_MSG_GETOBJ,
					      kernel_families[table->family], 0, 0);

		if (!mnl_attr_put_strz_check(request, QUESTION_ROOM, NFTA_OBJ_TABLE,
					     table_name.text) ||
		    !mnl_attr_put_strz_check(request, QUESTION_ROOM, NFTA_OBJ_NAME, name) ||
		    !mnl_attr_put_u32_check(request, QUESTION_ROOM, NFTA_OBJ_TYPE,
					    htonl(NFT_OBJECT_COUNTER))) {
			errno = ENAMETOOLONG;
			return -1;
		}
		questions.len += request->nlmsg_len;
		if (++questions.open == QUESTIONS_AT_ONCE && ask(nft, &questions) < 0)
			return -1;
	}
	return ask(nft, &questions);
}

/* Runs renew their leases all the time, so a reading is also believed when two agree. */
json_t *nft_read_settled(int nft, nft_reader *read, const void *context, struct err *e)
{
	scoped_json json_t *before = NULL;

	for (int tries = 0; tries < READ_TRIES; tries++) {
		scoped_json json_t *found = json_build("{}");
		const int result = read(nft, found, context);

		if (result < 0) {
			err_set(e, errno, "cannot read the kernel's rules%s",
				errno == EPERM ? " (run as root)" : "");
			return NULL;
		}
		if (result == 0 || json_equal(found, before))
			return json_incref(found);
		json_decref(before);
		before = json_incref(found);
	}
	err_as(e, STATUS_LATER, "the kernel's rules keep changing; try again");
	return NULL;
}
