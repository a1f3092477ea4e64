/* A policy's [gateway] section, but for its address. */
#pragma once

#include "core/config/settings.h"
#include "core/domains.h"
#include "core/io.h"

#define GATEWAY_DNS_PORT 53
#define GATEWAY_PROXY_PORT 3128
#define GATEWAY_PORTS_MAX 64
#define GATEWAY_NAMES_MAX 500000
#define GATEWAY_DNS_NAMES_MAX 100000
#define CAP_OFF UINT64_MAX

enum gateway_socket {
	SOCKET_DNS_UDP,
	SOCKET_DNS_TCP,
	SOCKET_PROXY,
	GATEWAY_SOCKETS,
};

/* The stricter class has the lower number, so that it wins a tie. */
enum name_class {
	CLASS_NONE,
	CLASS_READ,
	CLASS_WRITE,
};

enum cap {
	CAP_UPLOAD, /* to read names */
	CAP_WRITE,  /* to all others */
	CAP_DOWNLOAD,
	CAPS,
};

enum dns_scope {
	DNS_LISTED,
	DNS_ALL,
};

struct entry_port {
	unsigned int line;
	uint16_t port;
};

struct gateway_settings {
	unsigned int line; /* of the first setting, or 0 */
	struct domains names;
	/* The entries that are listed only with ports, and each "ENTRY:PORT" to a struct
	 * entry_port. */
	struct map entries_with_ports;
	struct map entry_ports;
	struct names pinholes;  /* to write for the addresses in the file that is being read */
	unsigned int bare_line; /* that names the first file with a word like a remark, or 0 */
	char bare_word[64];
	struct names upstreams; /* "ADDRESS:PORT", IPv6 in brackets; none for the host's own */
	uint16_t ports[GATEWAY_PORTS_MAX];
	size_t port_count;
	bool own_ports; /* they are not the default ones */
	bool audit;
	enum dns_scope dns;
	uint64_t caps[CAPS];
	uint64_t dns_rate;
	uint64_t dns_names;
	uint64_t connections;
	uint64_t log_cap;
	int64_t idle_timeout;
};

void gateway_settings_init(struct gateway_settings *settings);
void gateway_settings_free(struct gateway_settings *settings);

bool gateway_settings_has_port(const struct gateway_settings *settings, uint16_t port);

/* Whether an entry, spelled as domains_match gives it, is listed with no port or with this one. */
bool gateway_entry_has_port(const struct gateway_settings *settings, const char *entry,
			    uint16_t port);

/* Fills a struct gateway_settings. The context is a struct list_source. */
extern const struct setting gateway_keys[];

/* "read" or "write", as the keys are spelled; NULL for CLASS_NONE. */
const char *class_name(enum name_class class);
const char *cap_name(enum cap cap);

/* Whether a name in lower case is an address to some resolver: 1.2.3.4, 0x7f.1, 2130706433, ::1. */
bool name_is_address(const char *name);
