/* Before the kernel's headers, which clash with it otherwise. */
#include <netinet/in.h>

#include <libmnl/libmnl.h>
#include <libnftnl/set.h>
#include <linux/if_ether.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/xt_tcpudp.h>

#include "core/mem.h"
#include "core/text.h"
#include "firewall/kernel/foreign_rule.h"
#include "firewall/netlink.h"

#define VALUE_MAX 16

/* Rules that nft and iptables write use one register at a time, but for concatenations. */
struct machine {
	int nft;
	struct nftnl_rule *rule;
	const struct test_packet *packet;
	bool known;
	uint8_t value[VALUE_MAX];
	struct foreign_step step;
};

static void load(struct machine *m, const void *value, size_t len)
{
	m->known = value && len <= VALUE_MAX;
	memset(m->value, 0, VALUE_MAX);
	if (m->known)
		memcpy(m->value, value, len);
}

static uint8_t protocol_of(const struct target *t)
{
	return protocol_number(t->protocol, t->ip.family);
}

static void load_meta(struct machine *m, uint32_t key)
{
	const struct test_packet *j = m->packet;
	const bool v4 = j->target.ip.family == IP_V4;
	const bool bridging = nftnl_rule_get_u32(m->rule, NFTNL_RULE_FAMILY) == NFPROTO_BRIDGE;
	const char *link = bridging || (j->bridge && !*j->bridge) ? j->tap : j->bridge;

	if (key == NFT_META_L4PROTO)
		load(m, &(uint8_t){ protocol_of(&j->target) }, 1);
	else if (key == NFT_META_NFPROTO)
		load(m, &(uint8_t){ v4 ? NFPROTO_IPV4 : NFPROTO_IPV6 }, 1);
	else if (key == NFT_META_PROTOCOL)
		load(m, &(uint16_t){ htons(v4 ? ETH_P_IP : ETH_P_IPV6) }, 2);
	else
		load(m, key == NFT_META_IIFNAME ? link : NULL, link ? strlen(link) : 0);
}

static void load_payload(struct machine *m, uint32_t base, uint32_t offset, uint32_t len)
{
	const struct test_packet *j = m->packet;
	const bool v4 = j->target.ip.family == IP_V4;
	const bool network =
		base == NFT_PAYLOAD_NETWORK_HEADER && len <= ip_size(j->target.ip.family);

	if (network && offset == (v4 ? 16U : 24U))
		load(m, j->target.ip.bytes, len);
	else if (network && offset == (v4 ? 12U : 8U) && j->has_source)
		load(m, j->source.bytes, len);
	else if (network && offset == (v4 ? 9U : 6U) && len == 1)
		load_meta(m, NFT_META_L4PROTO);
	else if (base == NFT_PAYLOAD_LL_HEADER && offset == 12 && len == 2)
		load_meta(m, NFT_META_PROTOCOL);
	else
		load(m,
		     base == NFT_PAYLOAD_TRANSPORT_HEADER && offset == 2 && len == 2 &&
				     j->target.port
			     ? &(uint16_t){ htons(j->target.port) }
			     : NULL,
		     2);
}

static void require(struct machine *m, bool known, bool holds)
{
	const enum truth truth = !known ? TRUTH_MAYBE : holds ? TRUTH_YES : TRUTH_NO;

	m->step.matches = truth < m->step.matches ? truth : m->step.matches;
}

static int order_of(const struct machine *m, const struct nftnl_expr *expr, uint16_t attribute)
{
	uint32_t len = 0;
	const void *data = nftnl_expr_get(expr, attribute, &len);

	return data && len <= VALUE_MAX ? memcmp(m->value, data, len) : -1;
}

static void compare(struct machine *m, const struct nftnl_expr *expr)
{
	const int order = order_of(m, expr, NFTNL_EXPR_CMP_DATA);
	const bool holds[] = { [NFT_CMP_EQ] = order == 0,
			       [NFT_CMP_NEQ] = order != 0,
			       [NFT_CMP_LT] =
				       order<0, [NFT_CMP_LTE] = order <= 0, [NFT_CMP_GT] = order> 0,
			       [NFT_CMP_GTE] = order >= 0 };

	require(m, m->known, holds[nftnl_expr_get_u32(expr, NFTNL_EXPR_CMP_OP) % ARRAY_LEN(holds)]);
}

static void mask(struct machine *m, const struct nftnl_expr *expr)
{
	uint32_t len = 0;
	const uint8_t *and = nftnl_expr_get(expr, NFTNL_EXPR_BITWISE_MASK, &len);
	const uint8_t * xor = nftnl_expr_get(expr, NFTNL_EXPR_BITWISE_XOR, &len);

	m->known &= and&&xor&&len <= VALUE_MAX;
	for (uint32_t i = 0; m->known && i < len; i++)
		m->value[i] = (m->value[i] & and[i]) ^ xor[i];
}

static void add_elements(const struct nlmsghdr *message, void *set)
{
	nftnl_set_elems_nlmsg_parse(message, set);
}

/* Of the keys up to the value, the last one says whether an interval is open there. */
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

		if (order > 0 || (order < 0 && !intervals) ||
		    (nearest && memcmp(key, nearest, len) < (ends ? 1 : 0)))
			continue;
		nearest = key;
		member = !ends;
	}
	nftnl_set_elems_iter_destroy(elements);
	return member;
}

static void add_set(const struct nlmsghdr *message, void *context)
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

static void look_up(struct machine *m, const struct nftnl_expr *expr)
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
		read_set(m, NFT_MSG_GETSET, add_set, set) &&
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

/* What iptables-nft has not translated. */
static void match_of_iptables(struct machine *m, const struct nftnl_expr *expr)
{
	const char *name = nftnl_expr_get_str(expr, NFTNL_EXPR_MT_NAME);
	const uint16_t port = m->packet->target.port;
	uint32_t len = 0;
	const void *info = nftnl_expr_get(expr, NFTNL_EXPR_MT_INFO, &len);
	struct xt_tcp tcp = { 0 };

	if (text_equal(name, "tcp") && len >= sizeof(tcp))
		memcpy(&tcp, info, sizeof(tcp));
	if (!text_equal(name, "comment"))
		require(m,
			tcp.spts[1] == UINT16_MAX && !tcp.spts[0] && !tcp.flg_mask && !tcp.invflags,
			port >= tcp.dpts[0] && port <= tcp.dpts[1]);
}

static void load_any(struct machine *m, const struct nftnl_expr *expr, const char *name)
{
	const uint16_t targets[] = { NFTNL_EXPR_META_DREG, NFTNL_EXPR_PAYLOAD_DREG,
				     NFTNL_EXPR_CT_DREG };
	const size_t kind = text_equal(name, "meta") ? 0 : text_equal(name, "payload") ? 1 : 2;

	if (!nftnl_expr_is_set(expr, targets[kind]) ||
	    nftnl_expr_get_u32(expr, targets[kind]) != NFT_REG_1)
		m->known = false;
	else if (kind == 0)
		load_meta(m, nftnl_expr_get_u32(expr, NFTNL_EXPR_META_KEY));
	else if (kind == 1)
		load_payload(m, nftnl_expr_get_u32(expr, NFTNL_EXPR_PAYLOAD_BASE),
			     nftnl_expr_get_u32(expr, NFTNL_EXPR_PAYLOAD_OFFSET),
			     nftnl_expr_get_u32(expr, NFTNL_EXPR_PAYLOAD_LEN));
	else
		load(m,
		     nftnl_expr_get_u32(expr, NFTNL_EXPR_CT_KEY) == NFT_CT_STATE
			     ? &(uint32_t){ NF_CT_STATE_BIT(IP_CT_NEW) }
			     : NULL,
		     sizeof(uint32_t));
}

static int run_expression(struct nftnl_expr *expr, void *context)
{
	struct machine *m = context;
	const char *name = nftnl_expr_get_str(expr, NFTNL_EXPR_NAME);

	if (text_equal(name, "meta") || text_equal(name, "payload") || text_equal(name, "ct")) {
		load_any(m, expr, name);
	} else if (text_equal(name, "cmp")) {
		compare(m, expr);
	} else if (text_equal(name, "range")) {
		require(m, m->known,
			(order_of(m, expr, NFTNL_EXPR_RANGE_FROM_DATA) >= 0 &&
			 order_of(m, expr, NFTNL_EXPR_RANGE_TO_DATA) <= 0) ==
				(nftnl_expr_get_u32(expr, NFTNL_EXPR_RANGE_OP) == NFT_RANGE_EQ));
	} else if (text_equal(name, "bitwise")) {
		mask(m, expr);
	} else if (text_equal(name, "lookup")) {
		look_up(m, expr);
	} else if (text_equal(name, "match")) {
		match_of_iptables(m, expr);
	} else if (text_equal(name, "immediate") &&
		   nftnl_expr_is_set(expr, NFTNL_EXPR_IMM_VERDICT)) {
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
	return m->step.matches == TRUTH_NO ? -1 : 0;
}

struct foreign_step foreign_step(int nft, struct nftnl_rule *rule, const struct test_packet *packet)
{
	struct machine m = { nft, rule, packet, .step = { TRUTH_YES, NFT_CONTINUE } };

	nftnl_expr_foreach(rule, run_expression, &m);
	return m.step;
}
