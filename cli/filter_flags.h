/* The flags with which search and list choose runs. */
#pragma once

#include "cli/cli.h"
#include "search/run_filter.h"

#define FLAG_SINCE "since", "TIME", "only runs that ended then or later: a day, a time, or 7d"
#define FLAG_UNTIL "until", "TIME", "only runs that began by then"
#define FLAG_VERDICT "verdict", "VERDICT", "only runs with this verdict; may be repeated"

/* Reads those three and --guest. Free filter either way. */
must_check int cli_read_filter(const struct call *call, struct run_filter *filter, struct err *e);

/* Adds a guest's name, or a glob. */
must_check int cli_add_guests(struct run_filter *filter, const char *glob, struct err *e);
