/* A Proxmox VM's or container's configuration file: its live section only. */
#pragma once

#include <jansson.h>

#include "core/config/guest.h"

#define PROXMOX_CONFIG_MAX ((size_t)1024 * 1024)

/*
 * An object of keys and values. Like Proxmox, it skips what it cannot read, and the last value
 * wins. definition becomes the same lines, all of them, without their secrets. The caller frees it.
 */
json_t *proxmox_config_parse(const char *text, char **definition);

/* The value of key in "a=1,b=2", or NULL. The caller frees it. */
char *proxmox_property(const char *value, const char *key);

/* A NIC's MAC, in any of the ways it can be written, or NULL. The caller frees it. */
char *proxmox_mac(const char *nic);

/* Whether a switch such as "1" or "enabled=1,type=isa" is on. */
bool proxmox_is_enabled(const char *value);

/* Adds the channels that the keys show, other than NICs and serial ports. */
void proxmox_add_channels(struct guest_description *guest, json_t *config);

/*
 * What its tags say, as labels: "tags" has them all, and each tag tw.KEY.VALUE is the label KEY.
 * Those past the limits of labels are left out, since no tag may keep a guest from starting.
 */
json_t *proxmox_tag_labels(const json_t *config);

bool proxmox_is_locked_for_backup(const json_t *config);

/* A snapshot's keys, as proxmox_config_parse gives them; none if there is no such snapshot. */
json_t *proxmox_snapshot(const char *text, const char *name);

/* The changes of a VM that wait for its next stop or start, as proxmox_config_parse gives them. */
json_t *proxmox_pending(const char *text);

/* Adds a phrase for each snapshot or pending change that lacks this hookscript, if there is one. */
void proxmox_list_unhooking(const char *text, const char *hookscript, struct names *phrases);
