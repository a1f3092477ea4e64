/* Every frame of an input, with the NICs of a bundle merged by time. */
#pragma once

#include "decode/packet.h"
#include "evidence/input_reader.h"

typedef void frames_visitor(void *context, const struct captured *frame);

/*
 * Reads each file as far as it can, and adds a line to damage for each that ends early. Fails only
 * if a file cannot be opened, or is no capture at all.
 */
must_check int frames_each(const struct input_reader *input, frames_visitor *visit, void *context,
			   struct names *damage, struct err *e);
