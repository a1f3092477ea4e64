/* What went through the gateway, or was refused by it: equal lines of its log make one row. */
#pragma once

#include <string.h>

#include "report/findings/findings.h"

enum passage_text {
	PASSAGE_KIND, /* dns, http, tunnel or unlogged */
	PASSAGE_NAME,
	PASSAGE_METHOD,
	PASSAGE_TYPE,
	PASSAGE_CLASS,
	PASSAGE_DECISION,
	PASSAGE_REASON,
	PASSAGE_ADDRESS, /* this and the next may be several, joined by commas */
	PASSAGE_REMOVED,
	PASSAGE_RULE, /* the only one that does not tell rows apart; a row has its first line's */
	PASSAGE_TEXTS,
};

struct passage {
	struct seen seen;
	const char *texts[PASSAGE_TEXTS]; /* "" for none */
	int32_t port;                     /* -1 for none */
	bool unclosed;                    /* so its bytes are unknown */
	bool audited;                     /* also if it then failed; not kept in a row */
	uint64_t bytes[2];                /* by side */
};

static inline bool passage_is(const struct passage *p, enum passage_text which, const char *text)
{
	return strcmp(p->texts[which], text) == 0;
}

static inline bool passage_has_bytes(const struct passage *p)
{
	return !p->unclosed && !passage_is(p, PASSAGE_KIND, "unlogged");
}

/* A refusal that ordinary resolver libraries bring about. */
bool passage_is_routine(const struct passage *passage);

/* Adds one question, request or tunnel. It copies the texts. detail is for the timeline. */
void passage_add(struct findings *findings, const struct passage *one, const char *detail);
