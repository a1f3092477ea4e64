/*
 * DNS messages, read by libresolv. None is passed on as it came: the upstream gets only a name and
 * a type, and the guest only records that were written anew.
 */
#pragma once

#include <arpa/nameser.h>

#include "core/buffer.h"
#include "gateway/shared/gateway_state.h"

struct question {
	uint16_t id;
	bool wants_recursion;
	uint16_t type;
	uint16_t class;
	char spelled[NS_MAXDNAME]; /* as the guest did, which the answer must repeat */
	char name[NS_MAXDNAME];    /* folded */
};

/* False unless it is a standard query with one question. */
bool question_read(const uint8_t *message, size_t len, struct question *question);

/* Whether the records of its type are ones that an answer can carry. */
bool question_is_served(const struct question *question);

struct type_text {
	char text[16];
};

struct type_text question_type(const struct question *question);

struct answer {
	struct buffer message;
	struct prefixes addresses;
	struct prefixes removed;
};

/* An answer with no records. */
void answer_start(struct answer *answer, const struct question *question, ns_rcode code);

/* The gateway's own answer to a question of type A; and to one of type MX or PTR. */
void answer_with_addresses(struct answer *answer, const struct question *question,
			   const struct addresses *addresses);
void answer_with_name(struct answer *answer, const struct question *question, const char *name,
		      uint32_t ttl);

/*
 * An answer from the upstream's, without the addresses that the policy denies. If it would be
 * longer than room it has no records and is marked truncated. False if reply is malformed.
 */
bool answer_rebuild(struct answer *answer, const struct question *question,
		    const struct policy *policy, const uint8_t *reply, size_t len, size_t room);
void answer_free(struct answer *answer);
#define scoped_answer __attribute__((cleanup(answer_free)))

/* Adds a reply's addresses, as far as half the room goes, which leaves the other family's. */
void addresses_add_reply(struct addresses *addresses, const uint8_t *reply, size_t len);
