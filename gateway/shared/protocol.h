/* What a run's supervisor and its gateway process agree on. */
#pragma once

#include <stdatomic.h>

#include "core/config/spec.h"
#include "core/prefix.h"
#include "firewall/policy/gateway_settings.h"

#define GATEWAY_VERB "__gateway"

/* The descriptors that the process starts with, in this order. */
enum gateway_fd {
	GATEWAY_FD_USAGE = GATEWAY_SOCKETS,
	GATEWAY_FD_LOG,
	GATEWAY_FD_KEYS, /* this and the next two are /dev/null where the run has no use for them */
	GATEWAY_FD_SENT,
	GATEWAY_FD_FILES,
	GATEWAY_FD_CONFIG,
	GATEWAY_FD_LOCK,  /* only held: while it lives, its bundle and its rules stay as they are */
	GATEWAY_FD_TABLE, /* the same, for its rules outside the guest's network namespace */
	GATEWAY_FDS,
};

/* Each is one byte. The end of the channel ends the gateway. */
enum gateway_message {
	GATEWAY_READY = 'R',
	GATEWAY_NEW_CONFIG = 'B', /* with a descriptor; sent back once it is in force */
	GATEWAY_NEW_HOST = 'H',   /* the same, for the host's addresses alone */
	GATEWAY_NEW_LOG = 'L',    /* with a descriptor; sent back once the old log is closed */
	GATEWAY_NEW_KEYS = 'K',   /* this and the next are the same, for tls.keys and sent.queue */
	GATEWAY_NEW_SENT = 'S',
	GATEWAY_RESET_CAPS = 'C', /* sent back once it is done */
	GATEWAY_PING = 'P',       /* only sent back */
};

struct gateway_lease {
	bool has_mac; /* without one, it is for whoever asks */
	struct mac mac;
	struct ip address;
	uint8_t subnet_len;
};

/* What a gateway is told beside its policy. A zeroed struct is empty. */
struct gateway_config {
	struct prefixes guests; /* the addresses that may use it */
	struct gateway_lease leases[SPEC_NICS_MAX];
	size_t lease_count;
	char *issuer;      /* the run's certificate and its key, in PEM; or NULL */
	char *upstream_ca; /* what upstream_ca_file holds; or NULL */
};

#define GIVEN_ADDRESSES_MAX 16384

/* An IPv4 address that the guest was given for a name. */
struct given_address {
	uint8_t address[4];
	uint32_t name; /* its place in admitted */
};

/* Shared memory, so that a gateway that is started again gives the guest no fresh allowance. */
struct gateway_usage {
	_Atomic uint64_t used[CAPS];
	_Atomic int64_t first_used[CAPS]; /* steady; a cap's period starts then */
	_Atomic uint64_t refused[CAPS];   /* requests, since the last reset */
	uint64_t sent_bytes;              /* these two are of the open bundle */
	uint64_t sent_files;
	uint64_t given_count;
	uint64_t names;
	uint64_t names_before_reset; /* these no longer count against dns_names */
	uint64_t last_id;
	_Atomic uint64_t unlogged;  /* lines that the log could not take */
	_Atomic uint64_t logged;    /* bytes, in all the run's logs */
	_Atomic uint64_t log_limit; /* for logged, as the disk allows; the supervisor writes it */
	/* The supervisor writes these two. A new configuration would mean loading every list. */
	bool learns;                             /* some NIC has ip = dhcp */
	_Atomic uint32_t learned[SPEC_NICS_MAX]; /* in network order; 0 for none */
	char admitted[GATEWAY_DNS_NAMES_MAX]
		     [DOMAIN_LEN_MAX + 1];               /* only what is used takes memory */
	struct given_address given[GIVEN_ADDRESSES_MAX]; /* a ring */
};

/* How much of a cap is used at a steady time. */
static inline uint64_t gateway_used(const struct gateway_usage *usage,
				    const struct gateway_settings *settings, enum cap cap,
				    int64_t now)
{
	const int64_t period = settings->cap_periods[cap];

	return period && usage->first_used[cap] <= now - period ? 0 : usage->used[cap];
}

/* For the gateway, or for its supervisor while there is none. */
static inline void gateway_reset_caps(struct gateway_usage *usage)
{
	for (enum cap cap = 0; cap < CAPS; cap++)
		usage->used[cap] = usage->refused[cap] = 0;
	usage->names_before_reset = usage->names;
}
