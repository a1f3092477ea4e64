/* What the parts of the compiler share. */
#pragma once

#include <netinet/in.h>

#include "firewall/compile/classify.h"
#include "firewall/compile/gateway_identity.h"
#include "firewall/compile/terms.h"

/* Why a frame is dropped before, or without, any rule of the policy. Each has a counter. */
enum reason {
	NO_LEASE,
	NO_ADDRESS,
	FORGED_MAC,
	FORGED_IP,
	FORGED_ARP,
	ARP_FOR_OTHERS,
	ARP_ANNOUNCE,
	VLAN_TAG,
	OTHER_ETHERTYPE,
	IPV6_OFF,
	MALFORMED,
	ROUTER_ADVERT,
	DHCP_OFFER,
	DHCP_PORT,
	SOURCE_ROUTE,
	FRAGMENT,
	BROADCAST_MAC,
	INBOUND_PORT,
	NO_FLOW,
	LINK_TRAFFIC,
	RATE_LIMIT,
	UPLOAD_QUOTA,
	FLOW_TABLE_FULL,
	UNRECORDED,
	IN_NO_LEASE,
	IN_BROADCAST,
	IN_UNSOLICITED,
	IN_NO_FLOW,
	IN_FRAGMENT,
	IN_FLOW_TABLE_FULL,
	REASONS,
};

const char *reason_name(enum reason reason);
struct term count_reason(enum reason reason);
#define REFUSE(reason) count_reason(reason), DROP

/* Adds the rules' counters to the table. */
void declare_rule_counters(struct table *table, const struct rules *rules, bool inbound);

/* How long, in seconds, the kernel remembers things. */
enum {
	FOR_HANDSHAKE = 120,
	FOR_CONNECTION = 12 * 3600,
	FOR_DATAGRAMS = 180,
	FOR_FRAGMENTS = 5,
	FOR_AN_ANSWER = 10,
};

enum {
	TCP_FIN = 1,
	TCP_SYN = 2,
	TCP_RST = 4,
	TCP_ACK = 16
};

#define OPENING bits(TCP_SYN | TCP_ACK, is(TCP_FLAGS, TCP_SYN))
#define ANY_GROUP_MAC bits(UINT64_C(1) << 40, is(ETHER_TARGET, UINT64_C(1) << 40))
#define TO_LINK_GROUP is_within(IP6_TARGET, &(const struct prefix){ { IP_V6, { 0xff, 0x02 } }, 16 })
#define IS_TCP is(META_PROTOCOL, IPPROTO_TCP)
#define IS_UDP is(META_PROTOCOL, IPPROTO_UDP)

/* One IP family's part of the table. */
struct stack {
	struct table *table;
	const struct policy *policy;
	const struct gateway_identity *gateway; /* NULL if it has none in this family */
	enum ip_family family;
	char digit; /* ends its chains' and sets' names */
	enum field source, target, raw_source, raw_target;
	struct term is_icmp;
	/* Whole packets and first fragments, once the link's checks are passed. */
	struct chain *from_guest;
	struct chain *to_guest;
	struct chain *later_from_guest;
	struct chain *later_to_guest;
	struct set *neighbours; /* addresses that have just addressed the guest */
};

/* Adds a rule that starts with a test for a fragment after the first. */
void rule_for_later_fragment(const struct stack *stack, struct chain *chain, struct term verdict);

enum flow_kind {
	FLOWS_OUT,
	FLOWS_IN,
	FLOWS_CAUGHT, /* opened by the guest, and answered by the gateway in another's place */
	FLOW_KINDS,
};

/* The set of such flows. PROTOCOL_OTHER is for all that have no ports. */
struct symbol flows_set(enum flow_kind kind, enum protocol protocol, enum ip_family family);

/* Flows, fragments and the policy's rules: fills the stack's chains and sets. */
void compile_flows(struct stack *stack);

/* ARP, neighbour discovery and DHCP. Each adds to a chain of one NIC and direction. */
void compile_arp(const struct stack *stack, const struct nic_spec *nic, size_t number,
		 struct chain *from_guest, struct chain *to_guest);
void compile_dhcp(const struct stack *stack, const struct nic_spec *nic, size_t number,
		  struct chain *from_guest, struct chain *to_guest);
void compile_discovery(const struct stack *stack, const struct nic_spec *nic, size_t number,
		       struct chain *from_guest, struct chain *to_guest);

/* The addresses that the NIC may use in the stack's family, for field; NULL if it may use any. */
const struct set *own_addresses(const struct stack *stack, const struct nic_spec *nic,
				size_t number, enum field field);

/* The field holds one of those. */
struct term is_own_address(enum field field, const struct set *own);
