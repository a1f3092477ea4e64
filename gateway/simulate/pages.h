/* What the simulation answers to an HTTP request. */
#pragma once

#include "gateway/simulate/site_files.h"

struct page {
	unsigned int status;
	const char *type;
	struct cursor body;  /* lives as long as the files */
	const char *headers; /* further ones, each with its line end */
	const char *source;  /* for the log */
	const char *file;    /* the operator's, or NULL */
};

/* The operator's file, or else what a connectivity check expects, or else a body by extension. */
struct page page_for(const struct site_files *files, const char *host, const char *target);
