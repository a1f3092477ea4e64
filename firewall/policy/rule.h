/* One allow or deny rule of a policy, and which of several decides. */
#pragma once

#include <stddef.h>

#include "core/name.h"
#include "core/prefix.h"

enum protocol {
	PROTOCOL_ANY,
	PROTOCOL_TCP,
	PROTOCOL_UDP,
	PROTOCOL_ICMP,
	PROTOCOL_OTHER, /* a packet's, never a rule's */
};

#define PORT_MAX 65535U

struct rule {
	bool allow;
	enum protocol protocol;
	struct prefix prefix;
	bool has_ports; /* then it matches only TCP and UDP */
	uint16_t first_port;
	uint16_t last_port;
	unsigned int line; /* 0 for a built-in rule */
	/* Rules that come from one line ("any", or a host name) share these. */
	const char *text;
	const char *label; /* or NULL */
	const char *counter;
	const char *host;    /* the name that resolved to its prefix, or NULL */
	bool may_be_private; /* it says that the name may lead into a denied range */
	bool of_host;        /* a built-in denial that follows from the host's addresses */
};

static inline bool rule_is_builtin_denial(const struct rule *rule)
{
	return !rule->allow && !rule->line;
}

struct rules {
	struct rule *items;
	size_t count;
	struct rule_index *index; /* see rule_index.h */
};

/* The far end of a packet from the guest; for inbound rules, the peer and the guest's port. */
struct target {
	enum protocol protocol;
	struct ip ip;
	uint16_t port;
	bool has_options; /* its protocol is the number of an IPv6 routing or options header */
};

const char *protocol_name(enum protocol protocol);

/* The number in an IP header. Not for PROTOCOL_ANY or PROTOCOL_OTHER. */
uint8_t protocol_number(enum protocol protocol, enum ip_family family);
enum protocol protocol_of_number(uint8_t number, enum ip_family family);

void rules_add(struct rules *rules, const struct rule *rule);

/*
 * Whether a decides where both match: the longer prefix, then the narrower ports, then a named
 * protocol, then the operator's rule over a built-in one, then deny. Past that the verdict is the
 * same, and the text picks which is named, so that line order never matters.
 */
bool rule_outranks(const struct rule *a, const struct rule *b);

enum rule_place {
	PLACE_PREFIX,
	PLACE_ANY,
	PLACE_NAME,
};

#define HOST_NAME_SIZE 254

/* A rule as it was written. For "any" or a host name, the prefix is still to be filled in. */
struct rule_text {
	struct rule rule;
	enum rule_place place;
	char host[HOST_NAME_SIZE];
	char label[NAME_LEN_MAX + 1];
	char canonical[HOST_NAME_SIZE + 32]; /* without the label, and without "private" */
};

/* "PROTO ADDRESS[/LEN][:PORT[-PORT]] [private] [label=NAME]". Errors have STATUS_USAGE. */
must_check int rule_parse(const char *text, struct rule_text *parsed, struct err *e);

/*
 * "tcp" and "10.0.0.5:443", "icmp" and "10.0.0.5", or a protocol's number and an address. A host
 * name in place of the address goes into name, which is otherwise "".
 */
must_check int target_parse(const char *protocol, const char *place, struct target *target,
			    char name[HOST_NAME_SIZE], struct err *e);
