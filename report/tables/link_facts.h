/* What the frames tell about the guest's own link, and what the guest could not get there. */
#pragma once

#include "core/config/spec.h"
#include "core/domains.h"
#include "core/map.h"
#include "core/prefix.h"

enum link_fault {
	FAULT_ADDRESS,
	FAULT_LEASE,
	FAULT_ROUTER,
	FAULT_RESOLVER,
	LINK_FAULTS,
};

/* A lease for an address that the run was not told of. */
struct other_lease {
	bool exists;
	struct ip leased;
	struct ip configured;
};

struct neighbour {
	bool is_near; /* in the guest's own /24 or /64, so that no router answered in its place */
};

struct link_facts {
	uint64_t dhcp_requests; /* from a guest with no address */
	bool dhcp_blocked;
	bool has_client;
	struct mac client; /* in the last request */
	bool asked_dhcp6;
	bool leased;
	struct ip lease;   /* the last */
	bool used_address; /* one that it did not assign to itself */
	bool sent_unicast;
	struct map own_names; /* that it probed for with LLMNR or mDNS */
	/* As DHCP gave them. */
	struct prefixes subnets;
	struct prefixes routers;
	struct prefixes resolvers;
	char domain[DOMAIN_LEN_MAX + 1]; /* the last, or "" */
	struct other_lease other_leases[SPEC_NICS_MAX];
	struct map neighbours; /* the addresses that answered on the link, to a struct neighbour */
	const struct ip *absent_guest; /* what --guest names, if no frame came from there */
	char faults[LINK_FAULTS][300]; /* each a sentence with the line to add, or "" */
};
