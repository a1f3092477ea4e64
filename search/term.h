/*
 * What can be searched for. Each value in an index gets a key, made so that every term is a range
 * of keys: a name is written backwards, and an address in hex.
 */
#pragma once

#include "core/err.h"

#define TERMS_MAX 10000

/* A key matches if it is exact, or lies from low up to and not including high. Any may be NULL. */
struct search_term {
	const char *text; /* borrowed */
	char *exact;
	char *low;
	char *high;
	bool is_community_id;
	bool is_finding; /* of a kind that is not checked here */
};

/* Errors have STATUS_USAGE. Free term either way. */
must_check int term_parse(const char *text, struct search_term *term, struct err *e);
void term_free(struct search_term *term);

/* The key of a row's value, or NULL if no term finds that kind. "port" is as in tcp/443. */
char *term_key(const char *kind, const char *value);
