#include "agent/jobs/queue/worker.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "agent/jobs/history.h"
#include "agent/jobs/job.h"
#include "agent/jobs/queue/request_folder.h"
#include "agent/jobs/queue/sample_search.h"
#include "agent/jobs/run_settings.h"
#include "agent/publish/notify.h"
#include "agent/publish/publish.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/process/forked_step.h"
#include "core/text.h"

#define POLL (50 * MILLISECOND)
/* Ended jobs between two looks at the history's size. */
#define PRUNE_INTERVAL 100

struct running_job {
	pid_t pid;
	struct digest sample;
};

struct worker {
	const struct config *config;
	const struct spool *spool;
	const struct config_job *section;
	struct request_folder folder;
	struct running_job jobs[JOB_PARALLEL_MAX];
	size_t job_count;
	struct digest next;   /* the sample of the job that is being started */
	struct map postponed; /* samples that this call does not try again */
	pid_t publisher;      /* or 0 */
	bool has_news;        /* since the publisher last started */
	uint64_t ended;
	bool found_fault;
	bool must_retry;
};

static void take_request(void *context)
{
	const struct worker *w = context;
	struct err e;

	if (request_folder_remove(&w->folder, &w->next, &e) < 0)
		log_error(&e);
}

static int note_missing(struct worker *w, struct err *e)
{
	scoped_json json_t *entry =
		history_entry(w->section->run.name, "failed", w->next.hex, clock_wall());

	log_line("%s: %s", w->next.hex, e->text);
	json_put(entry, "error", json_text(e->text));
	if (history_add(w->spool, entry, e) < 0)
		return -1;
	return request_folder_remove(&w->folder, &w->next, e) < 0 ? -1 : STATUS_FINDING;
}

/* In the job's own process. Only a status of STATUS_OK or STATUS_FINDING says that its request is
 * gone. */
static int serve_request(void *context, struct err *e)
{
	struct worker *w = context;
	scoped_sample struct sample sample;
	const struct job_order order = { w->section, &sample, NULL, take_request, w };
	struct job_result result;
	const int found = sample_search(&sample, w->config, &w->section->profile, &w->next, e);

	if (found == 0)
		return note_missing(w, e);
	if (found < 0 || job_run(w->config, w->spool, &order, &result, e) < 0)
		return -1;
	log_line("%s is in %s", w->next.hex, item_format(&result.run).text);
	return result.status == STATUS_OK ? STATUS_OK : STATUS_FINDING;
}

static bool is_taken(const struct worker *w, const struct digest *sample)
{
	for (size_t i = 0; i < w->job_count; i++) {
		if (text_equal(w->jobs[i].sample.hex, sample->hex))
			return true;
	}
	return map_find_text(&w->postponed, sample->hex);
}

static int start_job(struct worker *w, const struct digest *sample, struct err *e)
{
	const struct digest fingerprint = job_fingerprint(w->config, w->section);

	if (history_has_done(w->spool, w->section->run.name, sample->hex, &fingerprint)) {
		log_line("%s has been run before, and is skipped", sample->hex);
		return request_folder_remove(&w->folder, sample, e);
	}
	w->next = *sample;
	const pid_t pid = forked_step_start(serve_request, w, SIGTERM, e);

	if (pid > 0)
		w->jobs[w->job_count++] = (struct running_job){ pid, *sample };
	return pid < 0 ? -1 : 0;
}

/* Returns 1 if the folder had something to see to, else 0, or -1. */
static int start_jobs(struct worker *w, struct err *e)
{
	scoped_json json_t *refusals = json_build("[]");

	if (request_folder_sort_out(&w->folder, refusals, e) < 0 ||
	    (json_array_size(refusals) &&
	     history_add_refusals(w->spool, w->section->run.name, refusals, e) < 0))
		return -1;
	bool was_busy = json_array_size(refusals);

	for (size_t i = 0; i < w->folder.count && w->job_count < w->section->profile.parallel;
	     i++) {
		if (is_taken(w, &w->folder.waiting[i].sample))
			continue;
		if (start_job(w, &w->folder.waiting[i].sample, e) < 0)
			return -1;
		was_busy = true;
	}
	return was_busy;
}

static int publish(void *context, struct err *e)
{
	const struct worker *w = context;

	if (w->config->notify.url)
		return notify_run(w->config, w->spool, NULL, NULL, e);
	return (int)publish_store(w->config, w->spool, NULL);
}

static int start_publisher(struct worker *w, struct err *e)
{
	if (!w->has_news || w->publisher)
		return 0;
	const pid_t pid = forked_step_start(publish, w, SIGKILL, e);

	w->has_news = false;
	w->publisher = pid < 0 ? 0 : pid;
	return pid < 0 ? -1 : 0;
}

static void prune(const struct worker *w)
{
	struct err e;

	if (history_prune(w->spool, w->section->run.name, w->config->retention.ages[CLASS_EXPORT],
			  &e) < 0)
		log_error(&e);
}

static void note_job_end(struct worker *w, size_t index, int wait_status)
{
	const bool is_answered =
		WIFEXITED(wait_status) && (WEXITSTATUS(wait_status) == STATUS_OK ||
					   WEXITSTATUS(wait_status) == STATUS_FINDING);

	if (!is_answered) {
		map_add_text(&w->postponed, w->jobs[index].sample.hex, NULL);
		job_recover_all(w->config, w->spool);
	}
	w->must_retry |= !is_answered;
	w->found_fault |= is_answered && wait_status != 0;
	w->has_news = true;
	w->jobs[index] = w->jobs[--w->job_count];
	if (++w->ended % PRUNE_INTERVAL == 0)
		prune(w);
}

static void reap(struct worker *w)
{
	int status;

	for (size_t i = w->job_count; i-- > 0;) {
		if (waitpid(w->jobs[i].pid, &status, WNOHANG) > 0)
			note_job_end(w, i, status);
	}
	/*
	 * The units for uploads and notices try again, so that a store which is away delays no job.
	 */
	if (w->publisher && waitpid(w->publisher, &status, WNOHANG) > 0) {
		w->found_fault |= status != 0;
		w->publisher = 0;
	}
}

/* Each job seals its attempt as interrupted. */
static void cancel(struct worker *w)
{
	for (size_t i = 0; i < w->job_count; i++)
		kill(w->jobs[i].pid, SIGTERM);
	if (w->publisher)
		kill(w->publisher, SIGKILL);
	for (reap(w); w->job_count || w->publisher; reap(w))
		clock_sleep(POLL);
	w->must_retry = true;
}

static int drain(struct worker *w, struct err *e)
{
	while (!job_is_cancelled()) {
		reap(w);
		const int was_busy = start_jobs(w, e);

		if (was_busy < 0 || start_publisher(w, e) < 0) {
			cancel(w);
			return -1;
		}
		if (!was_busy && !w->job_count && !w->publisher)
			return 0;
		clock_sleep(POLL);
	}
	cancel(w);
	return 0;
}

/*
 * One worker for each profile. A second waits, since the first may just have seen the folder empty.
 */
static int await_turn(const struct worker *w, struct err *e)
{
	scoped_fd int turn = history_open(w->spool, w->section->run.name, e);

	while (turn >= 0 && flock(turn, LOCK_EX | LOCK_NB) < 0) {
		if (errno != EWOULDBLOCK || job_is_cancelled())
			return err_set(e, errno, "cannot lock the queue of %s",
				       w->section->run.name);
		clock_sleep(POLL);
	}
	return io_take(&turn);
}

int worker_run(const struct config *config, const struct spool *spool,
	       const struct config_job *section, struct err *e)
{
	struct worker w = { config, spool, section };
	scoped_fd int turn = spool_prepare(spool, e) < 0 ? -1 : await_turn(&w, e);

	if (turn < 0)
		return -1;
	w.has_news = job_any_is_dead(spool);
	w.found_fault = job_recover_all(config, spool) != STATUS_OK;
	prune(&w);
	const int result =
		request_folder_open(&w.folder, spool, section, e) < 0 ? -1 : drain(&w, e);

	if (w.folder.refused)
		log_line("refused %" PRIu64 " of what was in %s", w.folder.refused, w.folder.path);
	w.found_fault |= w.folder.refused > 0;
	request_folder_close(&w.folder);
	map_free(&w.postponed);
	if (result < 0 || w.must_retry)
		return result < 0 ? -1 : STATUS_LATER;
	return w.found_fault ? STATUS_FINDING : STATUS_OK;
}
