/* The settings of a job's run, in the form in which the hooks' code reads them. */
#pragma once

#include "core/config/config.h"
#include "core/digest.h"

/*
 * A configuration whose only guest section, which fits any name, is the job's. It borrows the rest.
 */
struct run_settings {
	struct config config;
	struct config_section section;
};

/* number is the guest's, from 0. labels has KEY=VALUE texts, which the section's own replace. */
void run_settings_make(struct run_settings *settings, const struct config *config,
		       const struct config_job *job, size_t number, const json_t *labels);

void run_settings_free(struct run_settings *settings);
#define scoped_run_settings __attribute__((cleanup(run_settings_free)))

/* Of its policy file as it is now; "" if that cannot be read. */
struct digest job_policy_hash(const struct config *config, const struct config_job *job);

/* Of all that would make a second run of one sample worth the while. */
struct digest job_fingerprint(const struct config *config, const struct config_job *job);
