/* A manifest's "end_reason", for people. */
#pragma once

#include <jansson.h>

/* A clause such as "its taps went"; or the code itself, if this version does not know it. */
const char *end_reason_words(const json_t *manifest);
