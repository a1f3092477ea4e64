/* tapwitness.conf. The whole file is checked when it is loaded. Errors have STATUS_USAGE. */
#pragma once

#include "core/config/job_profile.h"
#include "core/config/notify.h"
#include "core/config/spec.h"
#include "core/config/storage.h"
#include "core/config/timestamp.h"

#define CONFIG_DEFAULT_PATH "/etc/tapwitness/tapwitness.conf"

struct config_value {
	const struct setting *setting;
	char *text;
	unsigned int line;
};

/* [record], which has no name, or one [guest NAME]. */
struct config_section {
	char *name;
	unsigned int line;
	struct config_value *values;
	size_t count;
};

struct config_job {
	struct config_section run; /* has its name, and the run's settings in it */
	struct job_profile profile;
};

/* Targets as the operator wrote them; see selfcheck/plan.h. */
struct selfcheck_settings {
	struct names targets;
	struct names skips;
};

struct config {
	char *path;
	char *folder;
	char *group;        /* [evidence]: who else may read it, or NULL */
	char *trusted_keys; /* a key or a folder of them, or NULL */
	struct store_settings store;
	struct retention retention;
	struct notify_settings notify;
	struct timestamp_settings timestamp;
	/* [proxmox], as written; NULL for the default. */
	char *proxmox_config_dir;
	char *proxmox_run_dir;
	char *proxmox_lock_dir;
	char *libvirt_config_dir;
	struct selfcheck_settings selfcheck;
	struct config_section defaults;
	struct config_section *guests;
	size_t guest_count;
	struct config_job *jobs;
	size_t job_count;
	struct map guest_numbers; /* a section's name -> its place in guests */
};

/* With a NULL path, reads $TAPWITNESS_CONFIG or else the default file, which may be absent. */
must_check int config_load(struct config *config, const char *path, struct err *e);
void config_free(struct config *config);
#define scoped_config __attribute__((cleanup(config_free)))

void config_section_free(struct config_section *section);

/* The section with this very name, or else the longest matching glob, or else NULL. */
const struct config_section *config_guest(const struct config *config, const char *name);

/* NULL with e set if there is no [job NAME]. */
const struct config_job *config_job(const struct config *config, const char *name, struct err *e);

/* The last value of a key in a section, as it was written, or NULL. */
const char *config_section_value(const struct config_section *section, const char *key);

/* Applies [record], then the guest's section if it has one. */
must_check int config_apply(const struct config *config, const char *name, struct spec *spec,
			    struct err *e);
