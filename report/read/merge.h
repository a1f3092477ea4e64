/* All frames as one classic pcap, with the checksums that offload left open filled in. */
#pragma once

#include <stdio.h>

#include "report/read/frames.h"

/* How large it would be. */
uint64_t merge_size(uint64_t frames, uint64_t bytes);

must_check int merge_write(const struct input_reader *input, FILE *out, struct names *damage,
			   struct err *e);

/* The same as pcapng, with the keys of the inspected sessions before the first frame. */
must_check int merge_write_with_keys(const struct input_reader *input, FILE *out,
				     struct names *damage, struct err *e);
