/* A policy: what its file says, with host names resolved and the built-in rules added. */
#pragma once

#include <jansson.h>

#include "core/io.h"
#include "firewall/policy/expected.h"
#include "firewall/policy/gateway_settings.h"
#include "firewall/policy/rule_index.h"

#define POLICY_RULES_MAX 50000

static const struct ip gateway_default_address = { IP_V4, { 198, 18, 0, 1 } };

enum policy_mode {
	MODE_ISOLATED,
	MODE_CONTROLLED,
	MODE_INTERNET,
	MODE_SIMULATED,
};

/* What a guest may need before it can use its network; see needs.h. */
enum need {
	NEED_DHCP,
	NEED_ROUTER,
	NEED_RESOLVER,
	NEEDS,
};

/* All that a policy is made from, but for the host's addresses. */
struct policy_source {
	char *path;
	char *text;
	size_t len;
	json_t *resolved; /* host name -> addresses. Loading looks up and adds the missing ones. */
	bool replayed;    /* from a bundle: what resolved lacks is an error, and is not looked up */
	json_t *lists;    /* see struct list_source */
};

struct policy {
	enum policy_mode mode;
	bool ipv6;
	struct prefixes routers; /* these three hold single addresses */
	struct prefixes resolvers;
	struct prefixes dhcp_servers;
	bool goes_without[NEEDS]; /* its key says "none" */
	struct ip gateway;
	struct gateway_settings gateway_settings;
	uint64_t rate; /* a second; 0 for no limit */
	bool rate_in_packets;
	uint64_t upload_quota; /* bytes; 0 for no limit */
	struct rules egress;
	struct rules inbound;
	struct expected expected; /* only for the report; it decides nothing */
	struct names strings;     /* what the rules point to */
	/* The built-in rules and their strings come last, from these positions on. */
	size_t first_builtin;
	size_t first_builtin_string;
	unsigned int host_revision; /* differs from the last few after each builtin_follow_host */
};

/* policy_file.c reads a policy. */
must_check int policy_source_read(struct policy_source *source, const char *path, struct err *e);
void policy_source_free(struct policy_source *source);
#define scoped_policy_source __attribute__((cleanup(policy_source_free)))

/* host is what host_prefixes gives. Errors start with "file:line:". Free the policy either way. */
must_check int policy_load(struct policy *policy, const struct policy_source *source,
			   const struct prefixes *host, struct err *e);

/* Reads the file and loads it for this host. */
must_check int policy_load_file(struct policy *policy, struct policy_source *source,
				const char *path, struct err *e);
void policy_free(struct policy *policy);
#define scoped_policy __attribute__((cleanup(policy_free)))

/* A policy together with what it was made from. */
struct loaded_policy {
	struct policy_source source;
	struct prefixes host;
	struct policy policy;
};

extern const char *const policy_mode_names[]; /* ends with NULL */
const char *policy_mode_name(enum policy_mode mode);

/* Keeps a copy of text for as long as the policy lives. */
const char *policy_keep(struct policy *policy, const char *text);

static inline bool policy_mode_has_gateway(enum policy_mode mode)
{
	return mode == MODE_CONTROLLED || mode == MODE_SIMULATED;
}

static inline bool policy_has_gateway(const struct policy *policy)
{
	return policy_mode_has_gateway(policy->mode);
}

/* Whether its gateway takes the connections that would otherwise be dropped. */
static inline bool policy_is_transparent(const struct policy *policy)
{
	return policy_has_gateway(policy) && policy->gateway_settings.transparent == SWITCH_ON;
}

/* Whether its gateway is the guest's DHCP server. */
static inline bool policy_leases(const struct policy *policy)
{
	return policy_has_gateway(policy) && policy->gateway_settings.dhcp == SWITCH_ON;
}

#define PORT_FIRST_EPHEMERAL 32768

struct decision {
	bool allow;
	const struct rule *rule; /* NULL if no rule decided */
	const char *reason;      /* the rule's text, or what decided instead */
	bool caught;             /* it is allowed, but goes to the gateway and not to its address */
};

/* Gives the addresses of a host name, as policy_load does for a rule. NULL on error. */
const json_t *policy_source_resolve(const struct policy_source *source, const char *name,
				    struct err *e);

/* What happens to the first packet of a flow from the guest, or with inbound, to it. */
struct decision policy_decide(const struct policy *policy, const struct target *target,
			      bool inbound);

/* The reason of a decision that is caught. */
const char *policy_catch_reason(const struct policy *policy);

/* Whether a pinhole, in either direction, names the address or its network. */
bool policy_has_pinhole(const struct policy *policy, const struct ip *ip);
