/*
 * What a manifest says of how its frames were captured, and of those that were dropped because they
 * could not be recorded. Older manifests say nothing, and read as passive with none held.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

struct frames_held {
	uint64_t from_guest;
	uint64_t to_guest;
};

/* "inline" or "passive". */
const char *capture_mode(const json_t *manifest);

/* The mode, and why if that is known. The caller escapes and frees it. */
char *capture_describe(const json_t *manifest);

/* Of one entry of "interfaces". */
struct frames_held frames_held_on(const json_t *interface);

/* Of all interfaces, or the sum that an export has in their place. manifest may be NULL. */
struct frames_held frames_held_in(const json_t *manifest);

json_t *frames_held_json(struct frames_held held);

/* The counts and what they mean, or NULL if none was held. The caller frees it. */
char *frames_held_describe(struct frames_held held);

/* Why a guest's network is cut, in plain words; or the code itself, if it is not known. */
const char *cut_cause_words(const char *cause);

/*
 * A policy's "cut_causes" in plain words and with their counts, as printable text, or NULL if it
 * has none. A cause that this version does not know is given as it is. The caller frees it.
 */
char *cut_causes_describe(const json_t *policy);
