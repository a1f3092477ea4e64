/* A Proxmox VM's or container's configuration file: its live section only. */
#pragma once

#include <jansson.h>

#include "core/io.h"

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

/* Adds a phrase for each snapshot or pending change that lacks this hookscript, if there is one. */
void proxmox_list_unhooking(const char *text, const char *hookscript, struct names *phrases);

/* Where STORAGE:PATH is, by the text of storage.cfg, or NULL. The caller frees it. */
char *proxmox_volume_path(const char *storages, const char *volume);
