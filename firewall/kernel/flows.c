#include "firewall/kernel/flows.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/netfilter/nf_tables.h>
#include <string.h>

#include "firewall/compile/compiler.h"
#include "firewall/kernel/encode.h"

#define REVOKE_TRIES 5

struct revocation {
	const struct policy *policy;
	enum flow_kind kind;
	enum protocol protocol;
	enum ip_family family;
	struct element *to_delete;
	size_t count;
	size_t key_size;
};

/* A key is the far address, then the protocol, or the far port and the guest's port. */
static struct target target_of(const struct revocation *sweep, const uint8_t *key)
{
	const uint8_t *rest = key + ip_size(sweep->family);
	const uint8_t *port = rest + (sweep->kind == FLOWS_IN ? 4 : 0);
	struct target target = { sweep->protocol, { .family = sweep->family }, 0 };

	memcpy(target.ip.bytes, key, ip_size(sweep->family));
	if (sweep->protocol == PROTOCOL_OTHER)
		target.protocol = protocol_of_number(*rest, sweep->family);
	else
		target.port = (uint16_t)(port[0] << 8 | port[1]);
	return target;
}

static void on_elements(const struct nlmsghdr *message, void *context)
{
	struct revocation *sweep = context;
	const struct nlattr *list = nft_attribute(message, NFTA_SET_ELEM_LIST_ELEMENTS);

	for (const struct nlattr *at = NULL; (at = netlink_next(list, at));) {
		const struct nlattr *key =
			netlink_nested(netlink_nested(at, NFTA_SET_ELEM_KEY), NFTA_DATA_VALUE);
		struct element element = { 0 };

		if (!key || mnl_attr_get_payload_len(key) > sizeof(element.key))
			continue;
		sweep->key_size = mnl_attr_get_payload_len(key);
		memcpy(element.key, mnl_attr_get_payload(key), sweep->key_size);
		const struct target target = target_of(sweep, element.key);
		const struct decision now =
			policy_decide(sweep->policy, &target, sweep->kind == FLOWS_IN);

		if (now.allow && now.caught == (sweep->kind == FLOWS_CAUGHT))
			continue;
		APPEND(sweep->to_delete, sweep->count, element);
	}
}

static int revoke_in_set(const struct enforcer *enforcer, struct revocation sweep, struct err *e)
{
	const struct symbol set = flows_set(sweep.kind, sweep.protocol, sweep.family);
	const struct place place = { FAMILY_NETDEV, enforcer->guest.table.text, set.text };
	bool clean = false;

	/*
	 * A flow that expires between the dump and the batch fails the batch, and one that expires
	 * during the dump can hide another. So it takes a dump that finds nothing.
	 */
	for (int tries = 0; tries < REVOKE_TRIES && !clean; tries++) {
		scoped_batch struct batch batch = { 0 };

		sweep.count = 0;
		if (nft_dump(enforcer->reader, NFT_MSG_GETSETELEM, &place, on_elements, &sweep) < 0)
			continue;
		clean = sweep.count == 0;
		encode_elements(&batch, NFT_MSG_DELSETELEM, &place, sweep.to_delete, sweep.count,
				sweep.key_size, 0);
		if (!clean && enforcer_commit(enforcer, &batch, e) < 0 && e->code != ENOENT)
			break;
	}
	free(sweep.to_delete);
	if (clean)
		return 0;
	/* Better to forget every flow than to keep a forbidden one. */
	scoped_batch struct batch flush = { 0 };

	encode_delete(&flush, NFT_MSG_DELSETELEM, &place);
	return enforcer_commit(enforcer, &flush, e);
}

int flows_revoke(const struct enforcer *enforcer, const struct policy *policy, struct err *e)
{
	static const enum protocol protocols[] = { PROTOCOL_TCP, PROTOCOL_UDP, PROTOCOL_OTHER };

	for (size_t i = 0; i < FLOW_KINDS * ARRAY_LEN(protocols); i++) {
		for (enum ip_family family = IP_V4; family <= (policy->ipv6 ? IP_V6 : IP_V4);
		     family++) {
			const struct revocation set = { policy, (enum flow_kind)(i % FLOW_KINDS),
							protocols[i / FLOW_KINDS], family };

			if (set.kind == FLOWS_CAUGHT &&
			    (family != IP_V4 || !policy_is_transparent(policy)))
				continue;
			if (revoke_in_set(enforcer, set, e) < 0)
				return -1;
		}
	}
	return 0;
}
