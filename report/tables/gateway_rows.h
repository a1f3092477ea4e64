/* Uses of the gateway, as its log has them. */
#pragma once

#include <string.h>

#include "report/tables/seen.h"

/* The gateway's rows, in the order shown. Each has a table, so none can crowd out another. */
enum gateway_row_rank {
	GATEWAY_ROWS_REFUSED,
	GATEWAY_ROWS_ROUTINE,
	GATEWAY_ROWS_WRITE,
	GATEWAY_ROWS_OTHER,
	GATEWAY_ROW_RANKS,
};

enum gateway_row_text {
	GATEWAY_ROW_KIND, /* dns, http, tunnel, tls, smtp, mail, raw or unlogged */
	GATEWAY_ROW_NAME,
	GATEWAY_ROW_METHOD,
	GATEWAY_ROW_TYPE,
	GATEWAY_ROW_CLASS,
	GATEWAY_ROW_DECISION,
	GATEWAY_ROW_REASON,
	GATEWAY_ROW_ADDRESS, /* this and the next may be several, joined by commas */
	GATEWAY_ROW_REMOVED,
	GATEWAY_ROW_BOUND, /* "ADDRESS:PORT", for a connection that was caught */
	GATEWAY_ROW_SENT,  /* the hash of what a simulation was sent */
	GATEWAY_ROW_RULE,  /* a row's first line's; the only one that does not tell rows apart */
	GATEWAY_ROW_TEXTS,
};

struct gateway_row {
	struct seen seen;
	const char *texts[GATEWAY_ROW_TEXTS]; /* "" for none */
	int32_t port;                         /* -1 for none */
	bool unclosed;                        /* so its bytes are unknown */
	bool audited;                         /* also if it then failed; not kept in a row */
	uint64_t bytes[2];                    /* by side */
	enum excuse excuse;
	bool inspected;
	bool simulated;
};

static inline bool gateway_row_is(const struct gateway_row *p, enum gateway_row_text which,
				  const char *text)
{
	return strcmp(p->texts[which], text) == 0;
}

static inline bool gateway_row_has_bytes(const struct gateway_row *p)
{
	return !p->unclosed && !gateway_row_is(p, GATEWAY_ROW_KIND, "unlogged");
}

/* NULL is not refused. */
static inline bool gateway_row_is_refused(const struct gateway_row *p)
{
	return p && gateway_row_is(p, GATEWAY_ROW_DECISION, "refused");
}

/* Allowed, but the upstream or the server could not be had. NULL is not. */
static inline bool gateway_row_reached_nobody(const struct gateway_row *p)
{
	return p && gateway_row_is(p, GATEWAY_ROW_DECISION, "failed") &&
	       (gateway_row_is(p, GATEWAY_ROW_KIND, "dns") || !(p->bytes[0] + p->bytes[1]));
}

/* A refusal that ordinary resolver libraries bring about. */
static inline bool gateway_row_is_routine(const struct gateway_row *p)
{
	return gateway_row_is_refused(p) && (gateway_row_is(p, GATEWAY_ROW_REASON, "dns_type") ||
					     gateway_row_is(p, GATEWAY_ROW_TYPE, "PTR"));
}
