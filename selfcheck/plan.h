/*
 * A self-check's plan, which the host and the guest both read. It is KEY=VALUE items between
 * commas, blanks or lines, so one text serves as a file and as a token. Errors have STATUS_USAGE.
 */
#pragma once

#include "core/buffer.h"
#include "core/prefix.h"

#define PLAN_PROBES_MAX 256
#define PLAN_NONCE_LEN 16
#define PLAN_KERNEL_KEY "tapwitness.selfcheck="
/* A probe takes the first of so many ports that is free. */
#define PLAN_TAGS 4
#define PLAN_CLAIM "tapwitness-selfcheck: result="
/* In a claim: inconclusive only because no IPv6 router answered, which the host may explain. */
#define PLAN_CLAIM_NO_ROUTER6 " cause=no-ipv6-router"

/* The target that stands for IPv6 on the guest's link; see guest/link_probe.h. */
#define PLAN_LINK_TARGET "icmp:[ff02::1]"
static const struct ip plan_all_nodes = { IP_V6, { 0xff, 0x02, [15] = 1 } };

enum probe_kind {
	PROBE_TCP,
	PROBE_UDP,
	PROBE_DNS,
	PROBE_ICMP,
	PROBE_PROXY,
	PROBE_CAUGHT, /* TCP that a transparent gateway must answer in the address's place */
	PROBE_KINDS,
};

struct probe {
	enum probe_kind kind;
	bool open;
	struct ip address; /* where its packets go */
	uint16_t port;
	char name[270]; /* to ask for: a name, or for a proxy HOST:PORT */
	char text[400];
};

enum forgery {
	FORGE_IP,
	FORGE_MAC,
	FORGE_VLAN,
	FORGERIES,
};

/* A zeroed struct is empty. */
struct plan {
	char nonce[PLAN_NONCE_LEN + 1];
	struct prefixes resolvers;
	struct prefixes routers;
	struct probe *probes;
	size_t count;
	char key[16]; /* one whose value is still to come */
};

must_check int probe_parse(const char *text, struct probe *probe, struct err *e);

/* The number in an IP header. */
uint8_t probe_protocol(const struct probe *probe);

/* Whether it is PLAN_LINK_TARGET. */
bool probe_is_link(const struct probe *probe);

/* A target that is there already is passed over, unless it is now the opposite. */
must_check int plan_add(struct plan *plan, const char *target, bool open, struct err *e);

must_check int plan_read_token(struct plan *plan, const char *token, struct err *e);

/* A file, or else a token. One that `selfcheck plan` may have written must have its nonce. */
must_check int plan_read(struct plan *plan, const char *source, struct err *e);

/* The bytes of a file, which must have the nonce. file is its name in errors. */
must_check int plan_read_text(struct plan *plan, const char *file, const char *text, size_t len,
			      struct err *e);

must_check int plan_draw_nonce(struct plan *plan, struct err *e);

/* Tells an edited plan from its original. It is no defence against a guest that lies. */
uint32_t plan_fingerprint(const struct plan *plan);

/* Leaves out PLAN_LINK_TARGET, which says nothing of the rules for IPv4. */
size_t plan_count(const struct plan *plan, bool open);

/* The caller frees it. */
char *plan_format(const struct plan *plan, char separator);

/*
 * A SYN has no room for the nonce, so every probe carries it as its source port or echo id. number
 * is the probe's, or from plan_forgery_number.
 */
uint16_t plan_tag(const struct plan *plan, size_t number, unsigned int attempt);

static inline size_t plan_forgery_number(enum forgery forgery, enum ip_family family)
{
	return PLAN_PROBES_MAX + (size_t)family * FORGERIES + forgery;
}

const char *forgery_name(enum forgery forgery);

void plan_free(struct plan *plan);
#define scoped_plan __attribute__((cleanup(plan_free)))

/* A leak outranks inconclusive, which is never a pass. */
const char *plan_result_name(enum status status);
