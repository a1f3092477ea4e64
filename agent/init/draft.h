/* The section and the policy that init proposes, as text. */
#pragma once

#include "agent/init/survey.h"
#include "firewall/policy/policy.h"

struct draft {
	const char *title;
	char *section;
	char *policy_path; /* beside the configuration */
	char *policy;
};

/*
 * For a survey that has been through addressing_decide. Each guess is marked in the policy, and
 * added to the survey's warnings. Both texts have been read back. Free the draft either way.
 */
must_check int draft_make(struct draft *draft, struct survey *survey, enum policy_mode mode,
			  const struct prefixes *ssh_from, const struct config *config,
			  struct err *e);

void draft_free(struct draft *draft);
#define scoped_draft __attribute__((cleanup(draft_free)))
