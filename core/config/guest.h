/* What a hook knows of a guest, beyond the run's settings. A zeroed struct knows nothing. */
#pragma once

#include <jansson.h>

#include "core/io.h"

/* A way in or out of the guest that avoids its taps. */
struct guest_channel {
	char *kind;
	char *device;
};

#define CHANNEL_NIC_WITHOUT_TAP "nic_without_tap"

/* Each text may be NULL, and belongs to the struct. */
struct guest_description {
	char *hypervisor; /* if set, the guest is not running yet when its run is armed */
	char *name;       /* the hypervisor's for it */
	char *definition; /* the file in the bundle that takes definition_text */
	char *definition_text;
	char *fingerprint; /* of all that would make one armed run differ from another */
	struct guest_channel *channels;
	size_t channel_count;
	struct names
		link_prefixes; /* links that start so are the guest's, and must never be open */
	/* Where the hypervisor keeps the definition of the running guest: the first that exists. */
	struct names live_definitions;
	json_t *labels;         /* from the hypervisor's own notes on it; or NULL */
	bool paused_for_backup; /* it was started so, and has not been seen to run since */
	/* Its signs of life; see agent/host/guest_liveness.h. */
	char *pid_file;
	char *lock_file;
	char *monitor;
	uint64_t caller_pid;
	uint64_t caller_start; /* tells the hook's caller from a later process with its id */
};

static inline bool guest_is_guarded(const struct guest_description *guest)
{
	return guest->link_prefixes.count > 0;
}

bool guest_owns_link(const struct guest_description *guest, const char *link);

/* Whether the hypervisor numbered the link, and may give its name to another guest once it is gone.
 */
bool guest_borrows_name(const struct guest_description *guest, const char *link);
void guest_add_channel(struct guest_description *guest, const char *kind, const char *device);

/* The part that a manifest shows, and the whole, for the run folder. null if nothing is known. */
json_t *guest_to_manifest(const struct guest_description *guest);
json_t *guest_to_json(const struct guest_description *guest);

/* Fills a zeroed struct. */
void guest_from_json(struct guest_description *guest, const json_t *saved);

void guest_free(struct guest_description *guest);
#define scoped_guest __attribute__((cleanup(guest_free)))
