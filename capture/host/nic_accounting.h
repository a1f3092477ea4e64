/*
 * The ring's accounting: every frame is either written or in a gap. Three counts are held against
 * each other, so that none is taken on trust:
 *
 * - The recorder counts in shared memory what it takes from the ring, before it writes it. After a
 *   crash, what was taken and is in no salvaged segment is lost.
 * - The kernel counts what it put into the ring, and what did not fit. At the end, what it put in
 *   and nobody has accounted for was never drained.
 * - The link counts what crossed it. What the ring never saw is found here; see link_counter.h.
 *
 * In line, the recorder takes a frame only once it is written, and what does not fit is held: it
 * reached nobody, so it is counted and is no gap.
 */
#pragma once

#include "capture/host/nic.h"

/* Turns new ring drops and discards into gaps. */
void nic_poll(struct nic *nic);

void nic_count_segment(struct nic *nic, const struct file_summary *segment);

/* After a recorder died and its open segment was salvaged and counted. */
void nic_count_crash(struct nic *nic);

/* Before a cut: notes how many frames the recorder must have by then. */
void nic_mark(struct nic *nic);

/* After the cut: reconciles with the link, and if the ring is muted for good, with the ring. */
void nic_settle(struct nic *nic, bool last);

/* The manifest's word for what completeness rests on. */
const char *nic_basis_name(bool ring_only);

/* The entry for the open bundle. */
json_t *nic_describe(const struct nic *nic);

/* Starts the counts of the next bundle. */
void nic_roll(struct nic *nic);
