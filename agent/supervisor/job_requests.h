/* What a job asks of the run that it owns. Both have their content in the request's descriptor. */
#pragma once

#include "agent/supervisor/run.h"

/* { path }: adds that file to the bundle. */
must_check int job_request_file(struct run *run, struct control_request *request, struct err *e);

/* Takes the manifest's "job", and ends the run as that says. The reply is that to "stop". */
must_check int job_request_end(struct run *run, struct control_request *request, struct err *e);
