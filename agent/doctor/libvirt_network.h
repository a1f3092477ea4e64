/* What libvirt's virtual networks would give a domain's NICs by DHCP. */
#pragma once

#include "agent/doctor/needs.h"

/*
 * Fills the offers and has_no_server. folder is libvirt's configuration, and spec gives each NIC's
 * address, if it is known. After an error, claims has what could be read.
 */
must_check int libvirt_network_claims(struct guest_claims *claims, const char *folder,
				      const json_t *domain, const struct spec *spec, struct err *e);
