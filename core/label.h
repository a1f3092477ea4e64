/* Labels: the operator's KEY=VALUE notes on a run, kept as a JSON object. */
#pragma once

#include <jansson.h>

#include "core/err.h"

#define LABELS_MAX 64
#define LABEL_VALUE_MAX 1024

/* Adds or replaces one label. The key follows name_check; the value is any UTF-8 text. */
must_check int label_set(json_t *labels, const char *assignment, struct err *e);

/* A copy of labels with an array of such assignments made, or NULL. */
json_t *labels_with(json_t *labels, const json_t *assignments, struct err *e);
