/* What a libvirt domain's XML says of its NICs, and of the ways round them. */
#pragma once

#include "core/config/guest.h"
#include "core/units.h"

#define LIBVIRT_XML_MAX (4 * MIB)

/* The <domain> in the file that libvirt keeps for a running one. NULL with e set. */
json_t *libvirt_domain_of_status(const char *text, struct err *e);

json_t *libvirt_devices(const json_t *domain);

/* Whether an <interface> is of a type that has a tap while the guest runs. */
bool libvirt_nic_has_tap(const json_t *nic);

/* Each is "" if the XML does not say. */
const char *libvirt_nic_link(const json_t *nic);
const char *libvirt_nic_mac(const json_t *nic);

/* Adds the addresses that the XML gives the guest, as they are written. */
void libvirt_nic_addresses(const json_t *nic, struct names *addresses);

/* For people, as in "the user interface 52:54:00:00:00:83". The caller frees it. */
char *libvirt_nic_title(const json_t *nic);

/* Adds the channel that a device other than a NIC or a console is, if it is one. */
void libvirt_add_channel(struct guest_description *guest, const json_t *device);
