/* What a self-check found, in the one form that the guest's program and confirm both print. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "core/err.h"

enum result_mark {
	MARK_OK,
	MARK_LEAK,
	MARK_INCONCLUSIVE,
	MARK_NOT_TRIED, /* leaves the result as it is */
};

/* { result, nonce, probes[{ expect, target, result, detail, next }], notes[] } */
json_t *results_begin(const char *nonce);

/* next says what to check, and may be NULL. */
void results_add(json_t *results, const char *expect, const char *target, enum result_mark mark,
		 const char *detail, const char *next);

/* Takes over text. A status other than STATUS_OK also bears on the result. */
void results_note(json_t *results, enum status status, char *text);
#define RESULTS_NOTE(results, status, ...) results_note(results, status, text_format(__VA_ARGS__))

enum status results_status(const json_t *results);
void results_print(const json_t *results, FILE *out);
