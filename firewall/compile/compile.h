/* From a policy and a guest's NICs to nftables tables. Nothing here touches the kernel. */
#pragma once

#include "firewall/compile/compile_gateway.h"

#define LEASE_SET "lease"
/*
 * What the recording program gives a frame from the guest, and the rules take away again. No guest
 * can set a priority, and unlike the mark it means nothing to the host's own filters on the way in.
 */
#define RECORDED_PRIORITY 0x74770001U
#define RULESET_ELEMENTS_MAX 500000
#define RESERVED_MAX 2

struct guest_nic {
	struct nic_spec spec;
	int index;     /* of the link that has its name now, or 0 */
	bool released; /* the name is no longer the guest's, so no rule applies to it */
};

struct guest {
	struct table_name table;
	struct guest_nic nics[SPEC_NICS_MAX];
	size_t nic_count;
	/*
	 * Whether a netdev chain can name a link that is not there, as from Linux 6.16. If not,
	 * only present links get chains, and bridge and inet tables hold the others closed by name.
	 */
	bool hooks_by_name;
	/* Links that start with one of these are the guest's too, and closed unless among nics. */
	char reserved[RESERVED_MAX][INTERFACE_NAME_SIZE];
	size_t reserved_count;
	unsigned int generation; /* see struct table */
	struct gateway_identity gateway;
	int egress_link; /* its index if the run records in line, or else 0 */
};

void guest_reserve(struct guest *guest, const char *prefix);

struct ruleset {
	struct table tables[FAMILIES]; /* the netdev table is first */
	size_t count;
};

/* Whether the policy has what the NIC needs. compile_guest asks this too. */
must_check int compile_check_nic(const struct policy *policy, const struct nic_spec *nic,
				 struct err *e);

/* The policy must outlive the ruleset. Free it either way. */
must_check int compile_guest(struct ruleset *ruleset, const struct policy *policy,
			     const struct guest *guest, struct err *e);

/* A table that closes one link for good. A later link of the same name is not affected. */
void compile_closed(struct ruleset *ruleset, const struct table_name *name, const char *link,
		    int index);

void ruleset_free(struct ruleset *ruleset);
#define scoped_ruleset __attribute__((cleanup(ruleset_free)))

/* Text that "nft -f" accepts. The caller frees it. */
char *ruleset_render(const struct ruleset *ruleset);
