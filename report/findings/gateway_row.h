/* What went through the gateway, or was refused by it: equal lines of its log make one row. */
#pragma once

#include <string.h>

#include "report/findings/findings.h"

enum gateway_row_text {
	GATEWAY_ROW_KIND, /* dns, http, tunnel or unlogged */
	GATEWAY_ROW_NAME,
	GATEWAY_ROW_METHOD,
	GATEWAY_ROW_TYPE,
	GATEWAY_ROW_CLASS,
	GATEWAY_ROW_DECISION,
	GATEWAY_ROW_REASON,
	GATEWAY_ROW_ADDRESS, /* this and the next may be several, joined by commas */
	GATEWAY_ROW_REMOVED,
	GATEWAY_ROW_RULE, /* the only one that does not tell rows apart; a row has its first line's
			   */
	GATEWAY_ROW_TEXTS,
};

struct gateway_row {
	struct seen seen;
	const char *texts[GATEWAY_ROW_TEXTS]; /* "" for none */
	int32_t port;                         /* -1 for none */
	bool unclosed;                        /* so its bytes are unknown */
	bool audited;                         /* also if it then failed; not kept in a row */
	uint64_t bytes[2];                    /* by side */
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

/* A refusal that ordinary resolver libraries bring about. */
bool gateway_row_is_routine(const struct gateway_row *entry);

/* Adds one question, request or tunnel. It copies the texts. detail is for the timeline. */
void gateway_row_add(struct findings *findings, const struct gateway_row *one, const char *detail);
