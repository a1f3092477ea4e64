/* One NIC's segments, frame by frame. libpcap would not say which way a frame went. */
#pragma once

#include "core/config/spec.h"
#include "report/read/frames.h"

#define SERIES_MAX SPEC_NICS_MAX

struct series {
	const struct dossier *dossier;
	struct names *damage;
	struct series_file *files;
	size_t count;
	size_t next;
	struct unpack *in;
	bool swapped; /* written by a host of the other byte order */
	bool has_frame;
	uint8_t *block;
	struct captured frame; /* valid until the next advance */
};

void series_init(struct series *series, const struct dossier *dossier, uint32_t nic,
		 struct names *damage);
must_check int series_advance(struct series *series, struct err *e);
void series_free(struct series *series);

void series_note_damage(struct names *damage, const char *file, uint64_t frames_read,
			const char *why);
