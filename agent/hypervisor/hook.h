/* What the hypervisor adapters share: a run built from a guest's definition and its section. */
#pragma once

#include "core/config/config.h"
#include "evidence/spool.h"

struct hook {
	struct spec spec;
	struct spec configured; /* as the section has it, with any NICs that give addresses */
	struct names overruled; /* addresses of the guest's own that the section does not have */
};

/*
 * Applies the configuration for the guest that the hypervisor calls title. With no section or
 * no policy the guest is isolated. Free the hook either way.
 */
must_check int hook_begin(struct hook *hook, const struct config *config, const char *hypervisor,
			  const char *title, struct err *e);

/* Raises grace to at least so many seconds. */
must_check int hook_need_grace(struct hook *hook, unsigned int seconds, struct err *e);
void hook_free(struct hook *hook);
#define scoped_hook __attribute__((cleanup(hook_free)))

/* A run's name for a title that may hold any characters. */
void hook_name_of(const char *title, char name[NAME_LEN_MAX + 1]);

/* mac and bridge may be NULL. hints are addresses that count unless the section gives some. */
must_check int hook_add_nic(struct hook *hook, const char *link, const char *mac,
			    const char *bridge, const struct names *hints, struct err *e);
must_check int hook_add_serial(struct hook *hook, const char *path, struct err *e);

/* A NIC with no tap is a channel, and an error unless the run only observes. */
must_check int hook_add_tapless_nic(struct hook *hook, const char *device, const char *remedy,
				    struct err *e);

/* text must be without secrets. */
void hook_set_definition(struct hook *hook, const char *file, const char *text);

/* Arms the run. A live one of that name is kept if it is this start's, or else sealed first. */
must_check int hook_arm(struct hook *hook, const struct spool *spool, struct err *e);

/* The guest has stopped: seals its run, if it has one, and takes away what is left of its rules. */
must_check int hook_seal(const struct spool *spool, const char *name, struct err *e);
