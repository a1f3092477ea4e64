/* Where frames went, and how many. */
#pragma once

#include "core/ports.h"
#include "firewall/policy/policy.h"
#include "report/tables/gateway_rows.h"

#define PROBE_PAYLOAD_MAX 1024 /* so that no data hides in a scan */
#define NTP_SIZE_MAX 68        /* with a key's number and a hash */

/* Beside IP's protocol numbers. */
enum {
	PROTOCOL_NUMBER_ARP = 256,
	PROTOCOL_NUMBER_LINK, /* the port is then the ethertype */
};

/* Each by side. */
struct amounts {
	uint64_t frames[2];
	uint64_t bytes[2];
	uint64_t payload[2];
};

/* sign is 1 or -1. */
void amounts_add(struct amounts *to, const struct amounts *amounts, int sign);

/* Without padding, since it is a key. */
struct endpoint {
	const struct frame_decision *decision;
	const char *noise;    /* or NULL */
	const char *resolved; /* the name that the network last gave the address to, or NULL */
	const char *claimed; /* in SNI, Host or CONNECT, if the network never gave it the address */
	struct ip address;
	int32_t port; /* the guest's own for an inbound flow; -1 for none */
	uint16_t protocol;
	bool inbound;
	bool proxied; /* claimed is what a proxy was asked for */
	enum excuse excuse;
};

/* By the policy, and not because the network was cut. */
static inline bool decision_blocks(const struct frame_decision *decision)
{
	return decision->action == ACTION_BLOCKED && !decision->network_cut;
}

static inline bool endpoint_is_gateway(const struct endpoint *p)
{
	return p->decision->label && strcmp(p->decision->label, "gateway") == 0;
}

/* On these ports the gateway calls the name in SNI or Host, whatever the address was. */
static inline bool endpoint_goes_by_name(const struct endpoint *p)
{
	return p->decision->caught && !p->decision->simulated &&
	       (p->port == PORT_HTTP || p->port == PORT_HTTPS);
}

/* A name that the guest cannot have made up: our own proxy goes where it is asked to. Or NULL. */
static inline const char *endpoint_true_name(const struct endpoint *p)
{
	if (p->claimed && endpoint_goes_by_name(p))
		return p->claimed;
	return p->proxied && endpoint_is_gateway(p) ? p->claimed : p->resolved;
}

/* The name to show, or NULL. */
static inline const char *endpoint_name(const struct endpoint *p)
{
	return p->claimed && (p->proxied || !p->resolved || endpoint_goes_by_name(p)) ? p->claimed
										      : p->resolved;
}

struct destination {
	struct seen seen; /* counts flows */
	const struct endpoint *place;
	struct amounts amounts;
	const char *tunnel;                /* its kind, or NULL */
	const struct gateway_row *gateway; /* the row of its name there, or NULL */
	enum excuse excuse;
	uint32_t opened; /* flows whose start was seen */
	uint32_t scan;   /* the number of the scan that it is part of, from 1; or 0 */
	bool unserved; /* caught on its way to a bare address, and never opened far enough to refuse
			*/
	bool has_host; /* it is counted in a struct host */
};

/* Whether it was stopped, by the rules or by the gateway. */
static inline bool destination_is_stopped(const struct destination *d)
{
	return d->place->decision->action == ACTION_BLOCKED || d->unserved ||
	       gateway_row_is_refused(d->gateway);
}

/* Whether the guest sent to a time server's port, and no more than requests for the time hold. */
static inline bool destination_is_ntp(const struct destination *d)
{
	return d->place->protocol == IPPROTO_UDP && d->place->port == PORT_NTP &&
	       d->amounts.payload[SIDE_GUEST] <= NTP_SIZE_MAX * d->amounts.frames[SIDE_GUEST];
}

/* For a connection through the gateway, the address that it went on to, if it did. */
struct address_text destination_address(const struct destination *destination);

/* All that passed between the guest and one name at one address. */
struct host {
	const struct destination *busiest;
	struct mark first;
	uint64_t bytes[2];
	enum excuse excuse; /* if all its destinations have one */
	uint16_t ports[4];  /* the first few; 0 for none */
	bool more_ports;
};
