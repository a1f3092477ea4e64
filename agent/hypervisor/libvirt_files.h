/* The definitions that libvirt keeps on disk, read without asking its daemon. */
#pragma once

#include <jansson.h>

#include "core/err.h"

/*
 * The <domain> or <network>, as kind says, from its definition or from the status of a running one.
 * NULL with e set, whose code is ENOENT if there is no such file.
 */
json_t *libvirt_read_definition(const char *path, const char *kind, struct err *e);

/*
 * Sets *network to the one that a NIC's <source> names, by itself or by its bridge, or else to
 * NULL. folder is libvirt's configuration. A running network is taken as it runs.
 */
must_check int libvirt_find_network(const char *folder, const json_t *source, json_t **network,
				    struct err *e);

/* Whether the operator's own options for dnsmasq may name any router and resolver. */
bool libvirt_network_has_dhcp_options(const json_t *network);

bool libvirt_network_is_router(const json_t *network);
bool libvirt_network_is_resolver(const json_t *network);
