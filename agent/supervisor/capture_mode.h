/* Deciding whether a run records in line or passively, as its setting "capture" asks. */
#pragma once

#include "capture/host/inputs.h"
#include "core/background.h"

/* A zeroed struct has not begun. */
struct capture_setup {
	struct background loader; /* loads the first program while the bundle is made */
	bool has_nft;
	int nft; /* has asked the kernel, and stays open: closing it straight after takes long */
};

/* Starts what takes long and needs nothing but the spec. */
void capture_mode_begin(struct capture_setup *setup, const struct spec *spec);

/* Opens the inputs the best way that the setting allows, and notes in them which and why. */
must_check int capture_mode_open(struct capture_setup *setup, struct inputs *inputs,
				 const struct spool *spool, struct err *e);

void capture_mode_close(struct capture_setup *setup);

/* What the spec leads to where the kernel allows all, and why. */
bool capture_mode_wants_inline(const struct spec *spec);
const char *capture_mode_reason(const struct spec *spec);

/* Fails if the spec asks for what no kernel could do. */
must_check int capture_mode_check(const struct spec *spec, struct err *e);

/* Tries all that recording in line needs of the kernel. Call it in a network namespace of its own.
 */
must_check int capture_mode_try(struct err *e);
