/*
 * What a baseline or an ignore list explains. A destination is explained by its address, or by a
 * name that the network resolved to it; never by SNI or Host, which the guest chooses.
 */
#pragma once

#include "core/domains.h"
#include "core/prefix.h"
#include "report/tables/tables.h"

/* A zeroed struct explains nothing. */
struct ignore_list {
	struct map known;
	struct domains names;
	struct prefixes addresses;
};

void ignore_list_learn(struct ignore_list *ignored, const struct tables *baseline);

/* A host name as in domains.h, an address or a prefix. */
must_check int ignore_list_add(struct ignore_list *ignored, const char *entry, struct err *e);

/* Leaves the baseline out: that it knew a host does not explain all that is done there. */
bool ignore_list_lists_place(const struct ignore_list *ignored, const struct endpoint *place);

bool ignore_list_has_name(const struct ignore_list *ignored, const char *name);
bool ignore_list_has_place(const struct ignore_list *ignored, const struct endpoint *place);
bool ignore_list_has_row(const struct ignore_list *ignored, const struct gateway_row *entry);
bool ignore_list_has_console(const struct ignore_list *ignored,
			     const char *const texts[OBSERVATION_TEXTS]);

void ignore_list_free(struct ignore_list *ignored);
