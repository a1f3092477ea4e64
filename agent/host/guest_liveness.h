/*
 * Whether a Proxmox guest has really stopped. Its hooks cannot be relied on to say: a failed start,
 * a crash and a migration may call none, and a container reboots without one.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* A guest (see struct spec) whose links, of any number, must never be open. guest may be NULL. */
bool guest_is_guarded(const json_t *guest);
bool guest_owns_link(const json_t *guest, const char *link);

/* Something that tells this hook's caller from any later process with its id. */
json_t *guest_caller(void);

/*
 * True once the guest has no link and no process, and, unless it has been seen to run, nobody is
 * still starting it. When in doubt, false.
 */
bool guest_is_stopped(const json_t *guest, bool has_run);

/* The same, from one look. Never true of a container, which looks just so while it reboots. */
bool guest_is_surely_stopped(const json_t *guest, bool has_run);

bool guest_has_links(const json_t *guest);

/* Whether a VM's process is alive. */
bool guest_has_process(const json_t *guest);
