/*
 * Whether a Proxmox guest has really stopped. Its hooks cannot be relied on to say: a failed start,
 * a crash and a migration may call none, and a container reboots without one.
 */
#pragma once

#include "core/config/guest.h"

/* Notes this hook's caller as the one who is starting the guest. */
void guest_note_caller(struct guest_description *guest);

/*
 * True once the guest has no link and no process, and, unless it has been seen to run, nobody is
 * still starting it. When in doubt, false.
 */
bool guest_is_stopped(const struct guest_description *guest, bool has_run);

/* The same, from one look. Never true of a container, which looks just so while it reboots. */
bool guest_is_surely_stopped(const struct guest_description *guest, bool has_run);

bool guest_has_links(const struct guest_description *guest);

/* Whether a VM's process is alive. */
bool guest_has_process(const struct guest_description *guest);
