/*
 * Runs one rule of someone else's table on a test packet, as the kernel would: expression by
 * expression, where one loads a field into a register and the next compares it. Only some fields
 * of the packet are known. A test on any other gives TRUTH_MAYBE, as does an expression that is not
 * known here, and the rule matches no better than its worst test.
 */

/* Before the kernel's headers, which clash with it otherwise. */
#include <netinet/in.h>

#include <libmnl/libmnl.h>
#include <libnftnl/set.h>
#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/xt_tcpudp.h>
#include <linux/udp.h>

#include "core/mem.h"
#include "core/text.h"
#include "firewall/kernel/foreign_rule.h"
#include "firewall/netlink.h"

#define VALUE_MAX 16

/* nft and iptables use one register at a time, but for concatenations, which stay unknown. */
struct machine {
	int nft;
	struct nftnl_rule *rule;
	const struct test_packet *packet;
	bool known; /* what the register holds */
	uint8_t value[VALUE_MAX];
	struct foreign_step step;
};

static void load(struct machine *m, const void *value, size_t len)
{
	m->known = len <= VALUE_MAX;
	memset(m->value, 0, VALUE_MAX);
	if (m->known)
		memcpy(m->value, value, len);
}

static void require(struct machine *m, bool known, bool holds)
{
	if (known && !holds)
		m->step.matches = TRUTH_NO;
	else if (!known && m->step.matches == TRUTH_YES)
		m->step.matches = TRUTH_MAYBE;
}

static void load_meta(struct machine *m, uint32_t key)
{
	const struct test_packet *p = m->packet;
	const bool v4 = p->target.ip.family == IP_V4;
	const bool bridging = nftnl_rule_get_u32(m->rule, NFTNL_RULE_FAMILY) == NFPROTO_BRIDGE;
	/* Above a bridge, a packet has come from the bridge and not from its port. */
	const char *link = bridging || (p->bridge && !*p->bridge) ? p->tap : p->bridge;

	if (key == NFT_META_L4PROTO)
		load(m, &(uint8_t){ protocol_number(p->target.protocol, p->target.ip.family) }, 1);
	else if (key == NFT_META_NFPROTO)
		load(m, &(uint8_t){ v4 ? NFPROTO_IPV4 : NFPROTO_IPV6 }, 1);
	else if (key == NFT_META_PROTOCOL)
		load(m, &(uint16_t){ htons(v4 ? ETH_P_IP : ETH_P_IPV6) }, sizeof(uint16_t));
	else if (key == NFT_META_IIFNAME && link)
		load(m, link, strlen(link));
}

static void load_network(struct machine *m, uint32_t offset, uint32_t len)
{
	static const struct {
		size_t source, target, protocol;
	} offsets[IP_FAMILIES] = {
		[IP_V4] = { offsetof(struct iphdr, saddr), offsetof(struct iphdr, daddr),
			    offsetof(struct iphdr, protocol) },
		[IP_V6] = { offsetof(struct ipv6hdr, saddr), offsetof(struct ipv6hdr, daddr),
			    offsetof(struct ipv6hdr, nexthdr) },
	};
	const struct test_packet *p = m->packet;
	const enum ip_family family = p->target.ip.family;

	if (offset == offsets[family].target && len <= ip_size(family))
		load(m, p->target.ip.bytes, len);
	else if (offset == offsets[family].source && len <= ip_size(family) && p->has_source)
		load(m, p->source.bytes, len);
	else if (offset == offsets[family].protocol && len == 1)
		load_meta(m, NFT_META_L4PROTO);
}

/* Forgets the register. Returns whether the expression loads it, and not another one. */
static bool starts_load(struct machine *m, const struct nftnl_expr *expr, uint16_t destination)
{
	m->known = false;
	return nftnl_expr_is_set(expr, destination) &&
	       nftnl_expr_get_u32(expr, destination) == NFT_REG_1;
}

static void run_meta(struct machine *m, const struct nftnl_expr *expr)
{
	if (starts_load(m, expr, NFTNL_EXPR_META_DREG))
		load_meta(m, nftnl_expr_get_u32(expr, NFTNL_EXPR_META_KEY));
}

static void run_payload(struct machine *m, const struct nftnl_expr *expr)
{
	const uint32_t base = nftnl_expr_get_u32(expr, NFTNL_EXPR_PAYLOAD_BASE);
	const uint32_t offset = nftnl_expr_get_u32(expr, NFTNL_EXPR_PAYLOAD_OFFSET);
	const uint32_t len = nftnl_expr_get_u32(expr, NFTNL_EXPR_PAYLOAD_LEN);
	const uint16_t port = htons(m->packet->target.port);

	if (!starts_load(m, expr, NFTNL_EXPR_PAYLOAD_DREG))
		return;
	if (base == NFT_PAYLOAD_NETWORK_HEADER)
		load_network(m, offset, len);
	else if (base == NFT_PAYLOAD_LL_HEADER && offset == offsetof(struct ethhdr, h_proto) &&
		 len == sizeof(uint16_t))
		load_meta(m, NFT_META_PROTOCOL);
	else if (base == NFT_PAYLOAD_TRANSPORT_HEADER && offset == offsetof(struct udphdr, dest) &&
		 len == sizeof(port) && port)
		load(m, &port, sizeof(port));
}

/* The packet is the first of its flow. */
static void run_ct(struct machine *m, const struct nftnl_expr *expr)
{
	if (starts_load(m, expr, NFTNL_EXPR_CT_DREG) &&
	    nftnl_expr_get_u32(expr, NFTNL_EXPR_CT_KEY) == NFT_CT_STATE)
		load(m, &(uint32_t){ NF_CT_STATE_BIT(IP_CT_NEW) }, sizeof(uint32_t));
}

/* The register against an attribute's bytes, as memcmp. */
static int compare(const struct machine *m, const struct nftnl_expr *expr, uint16_t attribute)
{
	uint32_t len = 0;
	const void *data = nftnl_expr_get(expr, attribute, &len);

	return data && len <= VALUE_MAX ? memcmp(m->value, data, len) : -1;
}

static void run_cmp(struct machine *m, const struct nftnl_expr *expr)
{
	const uint32_t op = nftnl_expr_get_u32(expr, NFTNL_EXPR_CMP_OP);
	const int order = compare(m, expr, NFTNL_EXPR_CMP_DATA);

	if (order < 0)
		require(m, m->known, op == NFT_CMP_NEQ || op == NFT_CMP_LT || op == NFT_CMP_LTE);
	else if (order > 0)
		require(m, m->known, op == NFT_CMP_NEQ || op == NFT_CMP_GT || op == NFT_CMP_GTE);
	else
		require(m, m->known, op == NFT_CMP_EQ || op == NFT_CMP_LTE || op == NFT_CMP_GTE);
}

static void run_range(struct machine *m, const struct nftnl_expr *expr)
{
	const bool wanted = nftnl_expr_get_u32(expr, NFTNL_EXPR_RANGE_OP) == NFT_RANGE_EQ;
	const bool inside = compare(m, expr, NFTNL_EXPR_RANGE_FROM_DATA) >= 0 &&
			    compare(m, expr, NFTNL_EXPR_RANGE_TO_DATA) <= 0;

	require(m, m->known, inside == wanted);
}

static void run_bitwise(struct machine *m, const struct nftnl_expr *expr)
{
	uint32_t len = 0;
	const uint8_t *keep = nftnl_expr_get(expr, NFTNL_EXPR_BITWISE_MASK, &len);
	const uint8_t *flip = nftnl_expr_get(expr, NFTNL_EXPR_BITWISE_XOR, &len);

	m->known = m->known && keep && flip && len <= VALUE_MAX;
	for (uint32_t i = 0; m->known && i < len; i++)
		m->value[i] = (m->value[i] & keep[i]) ^ flip[i];
}

static void add_elements(const struct nlmsghdr *message, void *set)
{
	nftnl_set_elems_nlmsg_parse(message, set);
}

/* An interval is an element that starts it and one that ends it, so the nearest below decides. */
static bool is_member(const struct machine *m, const struct nftnl_set *set, bool intervals)
{
	struct nftnl_set_elems_iter *elements = mem_must(nftnl_set_elems_iter_create(set));
	const void *nearest = NULL;
	bool member = false;

	for (struct nftnl_set_elem *element; (element = nftnl_set_elems_iter_next(elements));) {
		uint32_t len = 0;
		const void *key = nftnl_set_elem_get(element, NFTNL_SET_ELEM_KEY, &len);
		const bool ends = nftnl_set_elem_is_set(element, NFTNL_SET_ELEM_FLAGS) &&
				  nftnl_set_elem_get_u32(element, NFTNL_SET_ELEM_FLAGS) &
					  NFT_SET_ELEM_INTERVAL_END;
		const int order = key && len <= VALUE_MAX ? memcmp(key, m->value, len) : 1;

		if (order > 0 || (order < 0 && !intervals))
			continue;
		const int nearer = nearest ? memcmp(key, nearest, len) : 1;

		/* Where one interval ends and the next starts, the start counts. */
		if (nearer < 0 || (nearer == 0 && ends))
			continue;
		nearest = key;
		member = !ends;
	}
	nftnl_set_elems_iter_destroy(elements);
	return member;
}

static void add_flags(const struct nlmsghdr *message, void *context)
{
	struct nftnl_set *wanted = context;
	struct nftnl_set *set = mem_must(nftnl_set_alloc());

	if (nftnl_set_nlmsg_parse(message, set) == 0 && nftnl_set_is_set(set, NFTNL_SET_FLAGS) &&
	    text_equal(nftnl_set_get_str(set, NFTNL_SET_NAME),
		       nftnl_set_get_str(wanted, NFTNL_SET_NAME)))
		nftnl_set_set_u32(wanted, NFTNL_SET_FLAGS, nftnl_set_get_u32(set, NFTNL_SET_FLAGS));
	nftnl_set_free(set);
}

static bool read_set(const struct machine *m, uint16_t type, netlink_visitor *visit,
		     struct nftnl_set *set)
{
	_Alignas(struct nlmsghdr) char buffer[1024] = { 0 };
	struct nlmsghdr *request = nftnl_nlmsg_build_hdr(
		buffer, type, (uint16_t)nftnl_rule_get_u32(m->rule, NFTNL_RULE_FAMILY), 0, 0);

	mnl_attr_put_strz(request, NFTA_SET_TABLE, nftnl_rule_get_str(m->rule, NFTNL_RULE_TABLE));
	if (type == NFT_MSG_GETSETELEM)
		mnl_attr_put_strz(request, NFTA_SET_ELEM_LIST_SET,
				  nftnl_set_get_str(set, NFTNL_SET_NAME));
	return netlink_dump(m->nft, request, visit, set) >= 0;
}

static void run_lookup(struct machine *m, const struct nftnl_expr *expr)
{
	struct nftnl_set *set = mem_must(nftnl_set_alloc());
	const bool is_map = nftnl_expr_is_set(expr, NFTNL_EXPR_LOOKUP_DREG);
	const bool inverted = nftnl_expr_is_set(expr, NFTNL_EXPR_LOOKUP_FLAGS) &&
			      nftnl_expr_get_u32(expr, NFTNL_EXPR_LOOKUP_FLAGS) & NFT_LOOKUP_F_INV;

	nftnl_set_set_u32(set, NFTNL_SET_FLAGS, 0);

	const bool known =
		m->known &&
		nftnl_set_set_str(set, NFTNL_SET_NAME,
				  nftnl_expr_get_str(expr, NFTNL_EXPR_LOOKUP_SET)) == 0 &&
		read_set(m, NFT_MSG_GETSET, add_flags, set) &&
		read_set(m, NFT_MSG_GETSETELEM, add_elements, set);
	const bool member =
		known &&
		is_member(m, set, nftnl_set_get_u32(set, NFTNL_SET_FLAGS) & NFT_SET_INTERVAL);

	/* A verdict map may as well accept it as drop it. */
	require(m, known && !(is_map && member), member != inverted);
	if (is_map && nftnl_expr_get_u32(expr, NFTNL_EXPR_LOOKUP_DREG) == NFT_REG_VERDICT) {
		m->step.verdict = NF_ACCEPT;
		m->step.by_map = true;
	}
	m->known &= !is_map;
	nftnl_set_free(set);
}

/* What iptables-nft has not translated. Only a TCP match on the target port alone is understood. */
static void run_match(struct machine *m, const struct nftnl_expr *expr)
{
	const char *name = nftnl_expr_get_str(expr, NFTNL_EXPR_MT_NAME);
	const uint16_t port = m->packet->target.port;
	uint32_t len = 0;
	const void *info = nftnl_expr_get(expr, NFTNL_EXPR_MT_INFO, &len);
	struct xt_tcp tcp = { 0 };

	if (text_equal(name, "comment"))
		return;
	if (text_equal(name, "tcp") && len >= sizeof(tcp))
		memcpy(&tcp, info, sizeof(tcp));
	const bool any_source = tcp.spts[0] == 0 && tcp.spts[1] == UINT16_MAX;

	require(m, any_source && !tcp.flg_mask && !tcp.invflags,
		port >= tcp.dpts[0] && port <= tcp.dpts[1]);
}

static void run_other(struct machine *m, const struct nftnl_expr *expr, const char *name)
{
	if (text_equal(name, "immediate") && nftnl_expr_is_set(expr, NFTNL_EXPR_IMM_VERDICT)) {
		m->step.verdict = (int)nftnl_expr_get_u32(expr, NFTNL_EXPR_IMM_VERDICT);
		m->step.chain = nftnl_expr_get_str(expr, NFTNL_EXPR_IMM_CHAIN);
	} else if (text_equal(name, "reject") ||
		   (text_equal(name, "target") &&
		    text_equal(nftnl_expr_get_str(expr, NFTNL_EXPR_TG_NAME), "REJECT"))) {
		m->step.verdict = NF_DROP;
	} else if (!text_equal(name, "counter") && !text_equal(name, "log") &&
		   !text_equal(name, "objref")) {
		m->known = false;
		require(m, false, false);
	}
}

/* Returns -1 to end the rule. */
static int run_expression(struct nftnl_expr *expr, void *context)
{
	static const struct {
		const char *name;
		void (*run)(struct machine *m, const struct nftnl_expr *expr);
	} kinds[] = {
		{ "meta", run_meta },     { "payload", run_payload }, { "ct", run_ct },
		{ "cmp", run_cmp },       { "range", run_range },     { "bitwise", run_bitwise },
		{ "lookup", run_lookup }, { "match", run_match },
	};
	struct machine *m = context;
	const char *name = nftnl_expr_get_str(expr, NFTNL_EXPR_NAME);
	size_t kind = 0;

	while (kind < ARRAY_LEN(kinds) && !text_equal(name, kinds[kind].name))
		kind++;
	if (kind < ARRAY_LEN(kinds))
		kinds[kind].run(m, expr);
	else
		run_other(m, expr, name);
	return m->step.matches == TRUTH_NO ? -1 : 0;
}

struct foreign_step foreign_step(int nft, struct nftnl_rule *rule, const struct test_packet *packet)
{
	struct machine m = { nft, rule, packet, .step = { TRUTH_YES, NFT_CONTINUE } };

	nftnl_expr_foreach(rule, run_expression, &m);
	return m.step;
}
