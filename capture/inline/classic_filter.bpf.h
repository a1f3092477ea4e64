/*
 * Runs a capture filter, as libpcap compiles it for a packet socket, inside the recording program.
 * The kernel has its own machine for that, but no program can call it.
 */
#pragma once

#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "capture/inline_ring.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, INLINE_FILTER_MAX);
	__type(key, uint32_t);
	__type(value, struct sock_filter);
} filter SEC(".maps");

struct machine {
	struct __sk_buff *skb;
	uint32_t packet_type;
	uint32_t next;
	uint32_t a;
	uint32_t x;
	uint32_t memory[BPF_MEMWORDS];
	uint32_t matches;
};

/* What bpf_loop wants to hear. */
enum step {
	STEP_ON,
	STEP_END,
};

static __always_inline enum step end_with(struct machine *m, bool matches)
{
	m->matches = matches;
	return STEP_END;
}

static __always_inline enum step load_ancillary(struct machine *m, uint32_t which)
{
	if (which == SKF_AD_PKTTYPE)
		m->a = m->packet_type;
	else if (which == SKF_AD_VLAN_TAG)
		m->a = m->skb->vlan_tci;
	else if (which == SKF_AD_VLAN_TAG_PRESENT)
		m->a = m->skb->vlan_present;
	else if (which == SKF_AD_IFINDEX)
		m->a = m->skb->ingress_ifindex;
	else
		return end_with(m, true); /* What cannot be judged is kept. */
	return STEP_ON;
}

static __always_inline enum step load(struct machine *m, struct sock_filter op)
{
	const uint32_t mode = BPF_MODE(op.code);
	const uint32_t offset = mode == BPF_IND ? op.k + m->x : op.k;
	uint32_t value = 0;
	long failed = 0;

	if (mode == BPF_ABS && op.k >= (uint32_t)SKF_AD_OFF)
		return load_ancillary(m, op.k - (uint32_t)SKF_AD_OFF);
	if (mode == BPF_IMM) {
		value = op.k;
	} else if (mode == BPF_MEM) {
		value = m->memory[op.k % BPF_MEMWORDS];
	} else if (mode == BPF_LEN) {
		value = m->skb->len;
	} else if (BPF_SIZE(op.code) == BPF_W) {
		failed = bpf_skb_load_bytes(m->skb, offset, &value, 4);
		value = bpf_ntohl(value);
	} else if (BPF_SIZE(op.code) == BPF_H) {
		failed = bpf_skb_load_bytes(m->skb, offset, &value, 2);
		value = bpf_ntohl(value) >> 16;
	} else {
		failed = bpf_skb_load_bytes(m->skb, offset, &value, 1);
		value = bpf_ntohl(value) >> 24;
	}
	if (mode == BPF_MSH)
		value = (value & 0xf) * 4;
	if (BPF_CLASS(op.code) == BPF_LD)
		m->a = value;
	else
		m->x = value;
	return failed ? end_with(m, false) : STEP_ON;
}

static __always_inline enum step calculate(struct machine *m, uint32_t operation, uint32_t operand)
{
	if ((operation == BPF_DIV || operation == BPF_MOD) && !operand)
		return end_with(m, false);
	switch (operation) {
	case BPF_ADD:
		m->a += operand;
		break;
	case BPF_SUB:
		m->a -= operand;
		break;
	case BPF_MUL:
		m->a *= operand;
		break;
	case BPF_DIV:
		m->a /= operand;
		break;
	case BPF_MOD:
		m->a %= operand;
		break;
	case BPF_OR:
		m->a |= operand;
		break;
	case BPF_AND:
		m->a &= operand;
		break;
	case BPF_XOR:
		m->a ^= operand;
		break;
	case BPF_LSH:
		m->a <<= operand % 32;
		break;
	case BPF_RSH:
		m->a >>= operand % 32;
		break;
	default:
		m->a = -m->a;
	}
	return STEP_ON;
}

static __always_inline uint32_t jump_of(const struct machine *m, struct sock_filter op,
					uint32_t operand)
{
	switch (BPF_OP(op.code)) {
	case BPF_JEQ:
		return m->a == operand ? op.jt : op.jf;
	case BPF_JGT:
		return m->a > operand ? op.jt : op.jf;
	case BPF_JGE:
		return m->a >= operand ? op.jt : op.jf;
	case BPF_JSET:
		return m->a & operand ? op.jt : op.jf;
	default:
		return op.k;
	}
}

static long step(uint32_t count, void *machine)
{
	struct machine *m = machine;
	const uint32_t at = m->next++;
	const struct sock_filter *found = bpf_map_lookup_elem(&filter, &at);

	(void)count;
	if (!found)
		return STEP_END;
	const struct sock_filter op = *found;
	const uint32_t operand = BPF_SRC(op.code) == BPF_X ? m->x : op.k;

	switch (BPF_CLASS(op.code)) {
	case BPF_LD:
	case BPF_LDX:
		return load(m, op);
	case BPF_ST:
		m->memory[op.k % BPF_MEMWORDS] = m->a;
		return STEP_ON;
	case BPF_STX:
		m->memory[op.k % BPF_MEMWORDS] = m->x;
		return STEP_ON;
	case BPF_ALU:
		return calculate(m, BPF_OP(op.code), operand);
	case BPF_JMP:
		m->next += jump_of(m, op, operand);
		return STEP_ON;
	case BPF_RET:
		return end_with(m, (BPF_RVAL(op.code) == BPF_A ? m->a : op.k) != 0);
	default:
		if (BPF_MISCOP(op.code) == BPF_TAX)
			m->x = m->a;
		else
			m->a = m->x;
		return STEP_ON;
	}
}

/* A filter only jumps forward, so it takes at most len steps. */
static __always_inline bool filter_matches(struct __sk_buff *skb, enum direction direction,
					   uint32_t len)
{
	const uint32_t type = skb->pkt_type;
	struct machine m = { skb, direction == TO_GUEST ? PACKET_OUTGOING : type, .matches = true };

	bpf_loop(len, step, &m, 0);
	/* Read afresh, since an older verifier does not see that the steps change it. */
	return *(volatile uint32_t *)&m.matches;
}
