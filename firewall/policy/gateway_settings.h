/* A policy's [gateway] section, but for its address. */
#pragma once

#include "core/address.h"
#include "core/config/settings.h"
#include "core/domains.h"
#include "core/io.h"
#include "firewall/policy/permit.h"

#define GATEWAY_PORTS_MAX 64
#define GATEWAY_NAMES_MAX 500000
#define GATEWAY_DNS_NAMES_MAX 100000
#define CAP_OFF UINT64_MAX
/* How many names can get an address in 198.19.0.0/16, with none that ends in 0 or 255. */
#define MADE_UP_ADDRESSES (UINT64_C(256) * 254)

enum gateway_socket {
	SOCKET_DNS_UDP,
	SOCKET_DNS_TCP,
	SOCKET_PROXY,
	SOCKET_CAUGHT, /* for connections that were bound elsewhere */
	SOCKET_DHCP,
	SOCKET_NTP,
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

enum given_switch {
	SWITCH_NOT_GIVEN,
	SWITCH_OFF,
	SWITCH_ON,
};

struct parent_proxy {
	uint16_t port; /* 0 if there is none */
	struct ip address;
	char name[DOMAIN_LEN_MAX + 1]; /* that resolved to it, or "" */
	unsigned int line;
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
	bool own_ports;                           /* they are not the default ones */
	uint16_t listed_ports[GATEWAY_PORTS_MAX]; /* further ones, if it is transparent */
	size_t listed_port_count;
	enum given_switch transparent;
	enum given_switch dhcp;
	struct parent_proxy parent;
	struct domains inspected;
	bool inspects_all;
	struct permits permits;
	char *upstream_ca_file; /* these two may be NULL */
	char *files;
	uint64_t sent_cap;
	bool audit;
	enum dns_scope dns;
	uint64_t caps[CAPS];
	int64_t cap_periods[CAPS]; /* 0 for the whole run */
	uint64_t dns_rate;
	uint64_t dns_names;
	uint64_t connections;
	uint64_t log_cap;
	int64_t idle_timeout;
};

void gateway_settings_init(struct gateway_settings *settings);
void gateway_settings_free(struct gateway_settings *settings);

/* After the last key: fills in what depends on the mode. */
must_check int gateway_settings_finish(struct gateway_settings *settings, bool simulated,
				       struct err *e);

static inline bool gateway_inspects_any(const struct gateway_settings *settings)
{
	return settings->inspects_all || settings->inspected.entries.count;
}

bool gateway_settings_has_port(const struct gateway_settings *settings, uint16_t port);

/* The same, or it is a port that the lists of a transparent gateway name. */
bool gateway_settings_may_dial(const struct gateway_settings *settings, uint16_t port);

/* "read" or "write", as the keys are spelled; NULL for CLASS_NONE. */
const char *class_name(enum name_class class);
const char *cap_name(enum cap cap);
