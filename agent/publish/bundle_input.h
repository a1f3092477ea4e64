/* Checking a bundle, and describing it as the input of a report. */
#pragma once

#include "evidence/keyring.h"
#include "report/request.h"

/*
 * Fills an input that has only an fd of -1; free it either way. A sealed bundle and its addenda are
 * verified first, and a broken seal is STATUS_FINDING.
 */
must_check int bundle_input_open(struct input *input, const struct spool *spool,
				 const struct bundle_ref *ref, const struct keyring *ring,
				 struct err *e);

void bundle_input_free(struct input *input);
#define scoped_input __attribute__((cleanup(bundle_input_free)))
