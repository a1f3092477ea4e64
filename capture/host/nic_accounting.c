#include "capture/host/nic_accounting.h"

#include "capture/host/segments.h"
#include "core/amount.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "evidence/capture_facts.h"

static uint64_t all_written(const struct nic *nic)
{
	return nic->written[FROM_GUEST] + nic->written[TO_GUEST];
}

static void poll_program(struct nic *nic)
{
	nic->ring_counts.delivered = 0;
	for (enum direction d = 0; d < DIRECTIONS; d++) {
		const struct inline_counts counts = nic_inline_count(&nic->in_line, d);
		const uint64_t held = counts.held + (d == FROM_GUEST ? nic->missed[d] : 0);

		nic->ring_counts.delivered += counts.recorded;
		nic->losses.bundle->changed |= held != nic->held[d];
		nic->held[d] = held;
	}
}

void nic_poll(struct nic *nic)
{
	const uint64_t dropped = nic->ring_counts.dropped;
	const uint64_t truncated = nic->shared->truncated;
	struct err e;

	if (nic_is_inline(nic)) {
		poll_program(nic);
	} else if (ring_count(nic->ring, &nic->ring_counts, &e) < 0) {
		log_error(&e);
		losses_add(&nic->losses, GAP_RING_OVERFLOW, 0, true);
	}
	losses_add(&nic->losses, GAP_RING_OVERFLOW, nic->ring_counts.dropped - dropped, false);
	nic->shared->ring_drops = nic->ring_counts.dropped;
	losses_add(&nic->losses, GAP_TRUNCATED, amount_minus(truncated, nic->truncated), false);
	nic->truncated = truncated;
	losses_poll(&nic->losses, nic->shared->discarded);
}

void nic_count_segment(struct nic *nic, const struct file_summary *segment)
{
	for (size_t d = 0; d < DIRECTIONS; d++) {
		nic->written[d] += segment->frames[d];
		/* Salvage can find frames that the recorder had no time to count. */
		nic->shared->in_open_segment[d] -=
			amount_min(segment->frames[d], nic->shared->in_open_segment[d]);
	}
}

void nic_count_crash(struct nic *nic)
{
	nic_poll(nic);
	for (size_t d = 0; d < DIRECTIONS; d++)
		nic->shared->in_open_segment[d] = 0;
	if (!nic_is_inline(nic)) {
		losses_crash(&nic->losses, nic->shared->position >> POSITION_BLOCK_BITS,
			     all_written(nic), false);
		return;
	}
	/* What is released was written, so only damage to the file can have lost any. */
	const uint64_t released = nic_released(nic->shared).frames;

	if (released > all_written(nic) + nic->losses.in_recorder)
		losses_crash(&nic->losses, released, all_written(nic), false);
	nic->shared->accounted = all_written(nic) + nic->losses.in_recorder;
}

void nic_mark(struct nic *nic)
{
	nic_poll(nic);
	losses_mark(&nic->losses);
	nic_refresh(nic);
	for (size_t d = 0; d < DIRECTIONS; d++)
		link_counter_mark(&nic->link_counters_read[d]);
}

/* The kernel's own count of what entered the ring does not rest on the recorder's word. */
static void settle_ring(struct nic *nic)
{
	const uint64_t known = all_written(nic) + nic->losses.in_recorder;
	const uint64_t left = amount_minus(nic->ring_counts.delivered, known);

	losses_add(&nic->losses, GAP_NOT_DRAINED, left, false);
	nic->losses.in_recorder += left;
}

static void note_unseen(struct nic *nic, struct shortfall missing)
{
	if (!missing.count && !missing.estimate)
		return;
	BUNDLE_GAP(nic->losses.bundle, GAP_UNSEEN, nic->spec.name, nic->losses.bundle->started,
		   clock_wall(), missing.count, UNIT_FRAMES, missing.estimate);
	nic->losses.total += missing.count;
}

static void settle_link(struct nic *nic)
{
	for (size_t d = 0; d < DIRECTIONS; d++)
		note_unseen(nic, link_counter_settle(&nic->link_counters_read[d], nic->written[d],
						     nic->ring_counts.dropped +
							     nic->losses.in_recorder));
}

/*
 * A frame from the guest that the program has not seen was dropped by the rules, so it is held. One
 * to the guest has gone round the rules, and has arrived.
 */
static void settle_link_in_line(struct nic *nic)
{
	for (enum direction d = 0; d < DIRECTIONS; d++) {
		const uint64_t known = nic_inline_count(&nic->in_line, d).seen + nic->missed[d];
		const uint64_t crossed = nic->link_counters_read[d].marked;
		const uint64_t missing = amount_minus(crossed, known);

		nic->missed[d] += missing;
		if (d == TO_GUEST)
			note_unseen(nic, (struct shortfall){ missing, false });
	}
	poll_program(nic);
}

void nic_settle(struct nic *nic, bool last)
{
	nic_poll(nic);
	nic_refresh(nic);
	if (last)
		settle_ring(nic);
	if (nic_is_inline(nic))
		settle_link_in_line(nic);
	else
		settle_link(nic);
	if (last)
		segments_remove_spare(nic->losses.bundle, nic_segment_stem(&nic->spec).text);
	if (!nic->ever_up)
		BUNDLE_GAP(nic->losses.bundle, GAP_NO_INTERFACE, nic->spec.name,
			   nic->losses.bundle->started, clock_wall(), 0, UNIT_FRAMES, true);
}

static struct nic_totals totals_of(const struct nic *nic)
{
	struct nic_totals totals = { .lost = nic->losses.total, .foreign = nic->shared->foreign };

	for (size_t d = 0; d < DIRECTIONS; d++) {
		totals.written[d] = nic->written[d] + nic->shared->in_open_segment[d];
		totals.held[d] = nic->held[d];
	}
	return totals;
}

static const char *state_of(const struct nic *nic)
{
	if (nic->gone_since)
		return "gone";
	if (!nic->ever_up)
		return "waiting";
	return nic->link.up ? "up" : "down";
}

const char *nic_basis_name(bool ring_only)
{
	return ring_only ? "ring" : "link_counters";
}

json_t *nic_describe(const struct nic *nic)
{
	const struct nic_totals totals = totals_of(nic);
	const struct frames_held held = { totals.held[FROM_GUEST] - nic->before.held[FROM_GUEST],
					  totals.held[TO_GUEST] - nic->before.held[TO_GUEST] };
	json_t *ips = json_build("[]");

	for (size_t i = 0; i < nic->spec.ips.count; i++)
		json_push(ips, json_text(ip_format(&nic->spec.ips.items[i]).text));
	json_t *entry = json_build(
		"{ss so so ss ss sb ss}", "name", nic->spec.name, "mac",
		json_text(nic->spec.has_mac ? mac_format(&nic->spec.mac, ':').text : NULL), "ips",
		ips, "series", nic_segment_stem(&nic->spec).text, "state", state_of(nic), "adopted",
		nic->adopted, "completeness_basis", nic_basis_name(nic->ring_basis));

	json_merge(entry, json_incref(nic->facts));
	json_put(entry, "ip_from_dhcp", json_boolean(nic->spec.ip_from_dhcp));
	json_put(entry, "had_carrier", json_boolean(nic->ever_carrier));
	json_put(entry, "frames_from_guest",
		 json_count(totals.written[FROM_GUEST] - nic->before.written[FROM_GUEST]));
	json_put(entry, "frames_to_guest",
		 json_count(totals.written[TO_GUEST] - nic->before.written[TO_GUEST]));
	json_put(entry, "frames_lost", json_count(totals.lost - nic->before.lost));
	json_put(entry, "frames_held", frames_held_json(held));
	json_put(entry, "frames_foreign_mac", json_count(totals.foreign - nic->before.foreign));
	return entry;
}

void nic_roll(struct nic *nic)
{
	nic->before = totals_of(nic);
}
