/*
 * The program that records in line. One copy serves both directions of a NIC.
 *
 * From the guest, it runs on the tap before the rules, so blocked attempts are recorded too. It
 * gives each frame that it is done with a certain priority, and the rules drop any other.
 * Towards the guest, the rules come first. They send what they allow to the run's egress link, and
 * only this program takes it from there to the tap. So without the program nothing passes.
 */
#include <linux/pkt_cls.h>

#include "capture/inline/classic_filter.bpf.h"

/* The verifier wants a place's size to be a constant, so the sizes grow from here, by half. */
#define PLACE_MIN 72

const volatile struct inline_settings settings;

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(uint32_t));
	__uint(value_size, sizeof(struct inline_state));
} state SEC(".maps");

/*
 * The verifier goes through this once for each size of place, so it is kept apart. Linux 6.1's
 * learns nothing from a test for 0, and forgets a bound that was tested on another copy of a value.
 * Hence the last offset in place of the length, and its test just before its use.
 */
static __noinline int copy_frame(struct __sk_buff *skb, enum direction direction, uint64_t captured,
				 uint64_t wakeup)
{
	uint64_t last = captured - 1;
	uint64_t place = PLACE_MIN;

	while (place < captured && place < PCAPNG_FRAME_MAX)
		place += place / 2;
	struct inline_record *record = bpf_ringbuf_reserve(&ring, sizeof(*record) + place, 0);

	if (!record)
		return -1;
	barrier_var(last);
	if (last >= place || bpf_skb_load_bytes(skb, 0, record->bytes, (uint32_t)(last + 1)) < 0) {
		bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
		return -1;
	}
	record->time = (int64_t)bpf_ktime_get_tai_ns();
	record->length = skb->len;
	record->captured = (uint32_t)captured;
	record->tag_protocol = skb->vlan_present ? (uint16_t)skb->vlan_proto : 0;
	record->tag = (uint16_t)skb->vlan_tci;
	record->direction = direction;
	bpf_ringbuf_submit(record, wakeup);
	return 0;
}

static __always_inline bool is_within_limit(const volatile struct inline_state *s, uint64_t bytes)
{
	return bytes <= s->limit && !s->closed;
}

static __always_inline uint32_t clipped(uint32_t length)
{
	const uint32_t snaplen = settings.snaplen;

	return length < snaplen ? length : snaplen;
}

static __always_inline bool record_frame(struct __sk_buff *skb, struct inline_state *s,
					 enum direction direction)
{
	const uint32_t length = skb->len + (skb->vlan_present ? VLAN_TAG_SIZE : 0);
	const uint32_t bytes = PCAPNG_PACKET_BLOCK_MIN + ((clipped(length) + 3) & ~3U);

	/* No file could hold it whole. */
	if (length > PCAPNG_FRAME_MAX && settings.snaplen == PCAPNG_FRAME_MAX)
		return false;
	/* A first look, so that a flood of refused frames does not keep the count unsteady. */
	if (is_within_limit(s, s->admitted_bytes + bytes)) {
		const uint64_t before = __sync_fetch_and_add(&s->admitted_bytes, bytes);
		const bool wake = (before ^ (before + bytes)) >> s->wake_shift % 64;

		if (is_within_limit(s, before + bytes) &&
		    copy_frame(skb, direction, clipped(skb->len),
			       wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP) == 0)
			return true;
		__sync_fetch_and_add(&s->admitted_bytes, -(uint64_t)bytes);
	}
	s->refused_bytes = bytes;
	return false;
}

static __always_inline void count(uint64_t counts[DIRECTIONS], enum direction direction)
{
	if (direction == FROM_GUEST)
		__sync_fetch_and_add(&counts[FROM_GUEST], 1);
	else
		__sync_fetch_and_add(&counts[TO_GUEST], 1);
}

static __always_inline bool may_pass(struct __sk_buff *skb, struct inline_state *s,
				     enum direction direction, bool filters)
{
	if (s->closed)
		return false;
	if (filters && !filter_matches(skb, direction, settings.filter_len)) {
		count(s->filtered, direction);
		return true;
	}
	if (record_frame(skb, s, direction)) {
		count(s->recorded, direction);
		return true;
	}
	count(s->held, direction);
	return false;
}

static __always_inline int handle_frame(struct __sk_buff *skb, bool filters)
{
	const uint32_t only = 0;
	struct inline_state *s = bpf_map_lookup_elem(&state, &only);
	/* The rules leave the tap's index here when they send a frame to the egress link. */
	const uint32_t tap = skb->ingress_ifindex;
	const enum direction direction = tap == skb->ifindex ? FROM_GUEST : TO_GUEST;

	/* The egress link has the programs of all the run's NICs, one after the other. */
	if (!s || (direction == TO_GUEST && (!tap || tap != s->link)))
		return TC_ACT_UNSPEC;
	if (!may_pass(skb, s, direction, filters))
		return direction == FROM_GUEST ? settings.hold_verdict : TC_ACT_SHOT;
	if (direction == TO_GUEST) {
		if (skb->gso_size)
			__sync_fetch_and_add(&s->segments, skb->len / skb->gso_size + 1);
		return (int)bpf_redirect(tap, 0);
	}
	skb->priority = settings.recorded_priority;
	/* On to the hypervisor's rate limiter, if there is one. */
	return TC_ACT_UNSPEC;
}

/* Only one of the two is loaded. The verifier takes long over the filter, even if it is unused. */
int tapwitness(struct __sk_buff *skb);
int tapwitness_filter(struct __sk_buff *skb);

SEC("?tc")
int tapwitness(struct __sk_buff *skb)
{
	return handle_frame(skb, false);
}

SEC("?tc")
int tapwitness_filter(struct __sk_buff *skb)
{
	return handle_frame(skb, true);
}
