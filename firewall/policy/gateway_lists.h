/* The names in a policy's [gateway] section: read, write and inspect. */
#pragma once

#include "firewall/policy/gateway_settings.h"

/* Their target is a struct gateway_settings. A file's context is a struct list_source. */
setting_reader gateway_lists_read_name, gateway_lists_read_file, gateway_lists_read_inspected;

/* Whether an entry, spelled as domains_match gives it, is listed with no port or with this one. */
bool gateway_entry_has_port(const struct gateway_settings *settings, const char *entry,
			    uint16_t port);

/* Whether it is listed with this very port. */
bool gateway_entry_names_port(const struct gateway_settings *settings, const char *entry,
			      uint16_t port);

/* Whether the gateway looks inside TLS to a name. */
bool gateway_inspects(const struct gateway_settings *settings, const char *name);

/* Whether a name in lower case is an address to some resolver: 1.2.3.4, 0x7f.1, 2130706433, ::1. */
bool name_is_address(const char *name);
