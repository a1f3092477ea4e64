/* What a hypervisor's definition of a running guest shows, in terms that hold for all of them. */
#pragma once

#include "core/config/guest.h"

struct live_definition {
	struct guest_description guest; /* only labels and channels, tapless NICs among them */
	struct names links; /* of the other NICs, unless their names say whose they are */
	bool locked_for_backup;
};

/* The text of the first of a guest's live_definitions that can be read, or NULL. It may block. */
char *live_definition_read(const struct names *paths);

/*
 * Fills a zeroed struct; free it either way. Proxmox applies pending changes when a guest stops, so
 * for a guest that has stopped, earlier is the text from while it ran, and what was pending there
 * is left out. Otherwise it is NULL.
 */
must_check int live_definition_parse(struct live_definition *definition, const char *hypervisor,
				     const char *text, const char *earlier, struct err *e);
void live_definition_free(struct live_definition *definition);
#define scoped_live_definition __attribute__((cleanup(live_definition_free)))
