/* What the network told the guest before a rollover, from the copy that the bundle has. */
#pragma once

#include "evidence/input_reader.h"
#include "report/tables/tables.h"

/*
 * Call it before the frames are read. It makes no row and counts no frame: the answers only name
 * the addresses that this bundle's frames go to, and say which lease the guest holds. A file that
 * ends early gives what it has. Fails only if one cannot be opened.
 */
must_check int earlier_read(const struct input_reader *input, struct tables *tables, struct err *e);
