#include "capture/host/losses.h"

#include <string.h>

#include "core/amount.h"
#include "core/clock.h"
#include "core/mem.h"

void losses_add(struct losses *losses, enum gap_cause cause, uint64_t count, bool estimate)
{
	if (!count && !estimate)
		return;
	BUNDLE_GAP(losses->bundle, cause, losses->source, losses->polled - SECOND, clock_wall(),
		   count, losses->unit, estimate);
	/* A truncated frame is written, though not whole: a gap, but not a loss. */
	losses->total += cause == GAP_TRUNCATED ? 0 : count;
	losses->since_mark[cause] += count;
}

void losses_mark(struct losses *losses)
{
	memset(losses->since_mark, 0, sizeof(losses->since_mark));
}

void losses_carry(const struct losses *losses)
{
	static const enum gap_cause unplaced[] = { GAP_RING_OVERFLOW, GAP_TRUNCATED, GAP_BACKLOG };

	for (size_t i = 0; i < ARRAY_LEN(unplaced); i++) {
		if (losses->since_mark[unplaced[i]])
			BUNDLE_GAP(losses->bundle, unplaced[i], losses->source,
				   losses->bundle->started, clock_wall(),
				   losses->since_mark[unplaced[i]], losses->unit, true);
	}
}

void losses_poll(struct losses *losses, const _Atomic uint64_t discarded[DISCARDS])
{
	const enum gap_cause causes[DISCARDS] = {
		[DISCARD_NONE] = GAP_WRITE_ERROR,
		[DISCARD_CAP] = losses->unit == UNIT_FRAMES ? GAP_PACKET_CAP : GAP_SERIAL_CAP,
		[DISCARD_LOW_SPACE] = GAP_LOW_SPACE,
		[DISCARD_DISK_SHARE] = GAP_DISK_SHARE,
		[DISCARD_DISK_FULL] = GAP_DISK_FULL,
		[DISCARD_WRITE_ERROR] = GAP_WRITE_ERROR,
		[DISCARD_BACKLOG] = GAP_BACKLOG,
	};

	for (size_t i = 0; i < DISCARDS; i++) {
		const uint64_t count = discarded[i];

		if (count <= losses->discarded[i])
			continue;
		losses_add(losses, causes[i], count - losses->discarded[i], false);
		losses->in_recorder += count - losses->discarded[i];
		losses->discarded[i] = count;
	}
	losses->polled = clock_wall();
}

void losses_crash(struct losses *losses, uint64_t taken, uint64_t written, bool estimate)
{
	const uint64_t known = written + losses->in_recorder;
	const uint64_t lost = amount_minus(taken, known);

	BUNDLE_GAP(losses->bundle, GAP_RECORDER_CRASH, losses->source, losses->polled - SECOND,
		   clock_wall(), lost, losses->unit, estimate);
	losses->in_recorder += lost;
	losses->total += lost;
}
