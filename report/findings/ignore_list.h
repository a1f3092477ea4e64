/*
 * What a baseline or an ignore list explains. A destination is explained by its address, or by a
 * name that the network resolved to it; never by SNI or Host, which the guest chooses.
 */
#pragma once

#include "core/domains.h"
#include "core/prefix.h"
#include "report/findings/findings.h"

/* A zeroed struct explains nothing. */
struct aside {
	struct map known;
	struct domains names;
	struct prefixes addresses;
};

void aside_learn(struct aside *aside, const struct findings *baseline);

/* A host name as in domains.h, an address or a prefix. */
must_check int aside_ignore(struct aside *aside, const char *entry, struct err *e);

bool aside_has_name(const struct aside *aside, const char *name);
bool aside_has_place(const struct aside *aside, const struct spot *place);
bool aside_has_passage(const struct aside *aside, const struct passage *passage);
bool aside_has_console(const struct aside *aside, const char *const texts[SIGHTING_TEXTS]);

void aside_free(struct aside *aside);
