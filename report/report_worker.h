/*
 * Guest bytes are decoded in a process of their own, with no privileges and under seccomp. It can
 * open nothing: it asks for the files of an input, and sends what it writes, over one socket.
 */
#pragma once

#include "report/request.h"

/* Fills a zeroed result, whose names are the caller's to free either way. */
must_check int report_worker_run(const struct report_request *request, struct report_result *result,
				 struct err *e);
