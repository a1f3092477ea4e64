/* What a policy lets its gateway do. Nothing here has state. */
#pragma once

#include "firewall/policy/gateway_lists.h"
#include "firewall/policy/policy.h"

enum access_kind {
	ACCESS_ALLOWED,
	ACCESS_AUDITED, /* let through, though the lists would have refused it */
	ACCESS_REFUSED,
	ACCESS_FAILED, /* allowed, but it came to nothing */
};

struct access_decision {
	enum access_kind kind;
	enum name_class class;
	const char *reason; /* a fixed word, for programs */
	char rule[DOMAIN_LEN_MAX + 100];
	bool normalises; /* it rests on the path's normal form, so that is what the server must get
			  */
};

static inline bool access_passes(const struct access_decision *decision)
{
	return decision->kind <= ACCESS_AUDITED;
}

/* Changes all but the class. */
void access_set(struct access_decision *decision, enum access_kind kind, const char *reason,
		const char *fmt, ...) printf_like(4, 5);

/* Puts a name from the guest into the form that the lists have, in place. */
void name_fold(char *name);

/* These take a folded name. */
struct access_decision access_check_question(const struct policy *policy, const char *name);
/* writes says that it is a plain request that is more than a GET or HEAD with no body. */
struct access_decision access_check_request(const struct policy *policy, const char *name,
					    uint16_t port, bool writes);

/* Whether the entry that decides a name is written with this port. */
bool access_names_port(const struct policy *policy, const char *name, uint16_t port);

/* An HTTP request that the gateway can read, plain or inside TLS. */
struct http_ask {
	const char *name;
	uint16_t port;
	const char *method;
	const char *target; /* the path and the query */
	bool writes;
	bool overrides_method; /* by a header that some servers heed */
};

struct access_decision access_check_http(const struct policy *policy, const struct http_ask *ask);

/* The text of the rule that keeps the proxy from an address, or NULL if none does. */
const char *access_check_address(const struct policy *policy, const struct ip *ip, uint16_t port);

/* Whether the proxy could reach an address on any of its ports. */
bool access_reaches(const struct policy *policy, const struct ip *ip);
