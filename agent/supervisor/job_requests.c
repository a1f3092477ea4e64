#include "agent/supervisor/job_requests.h"

#include <errno.h>

#include "agent/supervisor/priority.h"
#include "core/config/job_profile.h"
#include "core/json.h"
#include "core/mem.h"
#include "evidence/job_facts.h"
#include "evidence/layout.h"

int job_request_file(struct run *run, struct control_request *request, struct err *e)
{
	WITH_PRIORITY(PRIORITY_ORDINARY);
	const char *path = json_get_text(request->body, "path");
	size_t len;
	scoped_free char *data = io_slurp(request->fd, JOB_RESULTS_MAX, &len);

	if (!data || !run->spec->job || !layout_is_path(path))
		return err_set(e, data ? EINVAL : errno, "cannot take the job's file");
	/* A job that was killed at this work is finished by the next call. */
	if (json_object_get(run->bundle.files, path))
		return 0;
	if (disk_share_check_floor(&run->disk, len, e) < 0)
		return -1;
	return bundle_add_file(&run->bundle, path, data, len, e);
}

static enum end_reason end_reason_of(const json_t *job)
{
	if (job_has_failed(job))
		return END_JOB_FAILED;
	return job_outcome_of(job) == JOB_DEADLINE ? END_DEADLINE : END_JOB;
}

int job_request_end(struct run *run, struct control_request *request, struct err *e)
{
	scoped_json json_t *job = request->resumed ? NULL : json_loadfd(request->fd, 0, NULL);

	if (!request->resumed && (!json_is_object(job) || !run->spec->job))
		return err_set(e, EBADMSG, "cannot take the job's end");
	if (job) {
		json_put(run->bundle.manifest, "job", json_incref(job));
		run->bundle.changed = true;
		run_end(run, end_reason_of(job));
	}
	request->answer_later = true;
	return 0;
}
