/*
 * The classifier turns ranked rules into hash lookups, whose number does not grow with the rules'.
 *
 * Prefixes of one length cannot overlap, so each length is a tier, and the longest is asked first.
 * Within a tier, ports are asked first, then the protocol, then the address alone. A hash holds no
 * ranges, so what each rule wins of overlapping ones is split into aligned
 * blocks of 1, 16, 256 or 4096 ports: 8000-8016 is one block of 16 and one of 1. The first lookup
 * that finds the packet decides, and gives what rules_decide would.
 *
 * The denials of the host's addresses have sets of their own, so that they can be replaced without
 * the others. They are asked last in their tier, since they lose to every other rule of their
 * prefix.
 */
#pragma once

#include "firewall/compile/table.h"
#include "firewall/policy/rule_index.h"

enum classify_scope {
	CLASSIFY_ALL,
	CLASSIFY_HOST, /* every lookup and set, but elements only in the host's sets */
};

struct classifier {
	const char *name; /* starts its sets' names */
	enum ip_family family;
	enum field address;
	enum field port;
	struct term allowed; /* the verdict for an allow rule; a deny rule drops */
	bool counted;        /* by each rule's counter */
	enum classify_scope scope;
	unsigned int host_revision; /* the policy's; it is part of the names of the host's sets */
	/* Unless NULL, what a built-in denial covers goes there, and is not counted. */
	const struct chain *unmatched;
};

/* Appends the lookups for the indexed rules of one family. A packet that none matches goes on. */
void classify(struct table *table, struct chain *chain, const struct classifier *classifier,
	      const struct rules *rules);

/* Whether the name is that of a set of the host's addresses. */
bool classify_is_host_set(const char *name);
