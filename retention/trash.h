/*
 * Removing an item in two steps. It is first renamed, so that a kill leaves nothing that looks
 * like a bundle; the files go when the trash is emptied. No link is followed.
 */
#pragma once

#include "evidence/item.h"

must_check int trash_put(const struct spool *spool, const struct item *item, struct err *e);

/* Also finishes what an earlier call left, and removes the folders of guests with nothing left. */
must_check int trash_empty(const struct spool *spool, enum area area, struct err *e);
