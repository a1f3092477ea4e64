/* What a run's supervisor and its gateway process agree on. */
#pragma once

#include <stdatomic.h>

#include "core/config/spec.h"
#include "firewall/policy/gateway_settings.h"

#define GATEWAY_VERB "__gateway"

/* The descriptors that the process starts with, in this order. */
enum gateway_fd {
	GATEWAY_FD_USAGE = GATEWAY_SOCKETS,
	GATEWAY_FD_LOG,
	GATEWAY_FD_CONFIG,
	GATEWAY_FD_LOCK, /* only held: while it lives, its bundle and its rules stay as they are */
	GATEWAY_FDS,
};

/* Each is one byte. The end of the channel ends the gateway. */
enum gateway_message {
	GATEWAY_READY = 'R',
	GATEWAY_NEW_CONFIG = 'B', /* with a descriptor; sent back once it is in force */
	GATEWAY_NEW_HOST = 'H',   /* the same, for the host's addresses alone */
	GATEWAY_NEW_LOG = 'L',    /* with a descriptor; sent back once the old log is closed */
};

/* Shared memory, so that a gateway that is started again gives the guest no fresh allowance. */
struct gateway_usage {
	uint64_t used[CAPS];
	uint64_t names;
	uint64_t last_id;
	_Atomic uint64_t unlogged;  /* lines that the log could not take */
	_Atomic uint64_t logged;    /* bytes, in all the run's logs */
	_Atomic uint64_t log_limit; /* for logged, as the disk allows; the supervisor writes it */
	/* The supervisor writes these two. A new configuration would mean loading every list. */
	bool learns;                             /* some NIC has ip = dhcp */
	_Atomic uint32_t learned[SPEC_NICS_MAX]; /* in network order; 0 for none */
	char admitted[GATEWAY_DNS_NAMES_MAX]
		     [DOMAIN_LEN_MAX + 1]; /* only what is used takes memory */
};
