/* The answers that a transparent gateway gives without asking the upstream. */
#pragma once

#include "gateway/dns/dns_message.h"

/* Whether the question gets such an answer. */
bool own_answer_exists(const struct policy *policy, const struct question *question);

/* For a question that the decision lets pass. It becomes a refusal if dns_names is used up. */
void own_answer_make(struct gateway_state *state, const struct question *question,
		     struct access_decision *decision, struct answer *answer);
