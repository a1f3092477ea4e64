#include "agent/supervisor/lease_thread.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>

#include "agent/supervisor/host_guard.h"
#include "agent/supervisor/priority.h"
#include "core/priority_mutex.h"

/* What the main loop asks for. It waits for the answer, so there is one at a time. */
struct lease_request {
	bool pending;
	bool forget;
	bool stop;
	bool new_recorder;
	int recorder; /* a pidfd for the thread to take over, or -1 if none runs */
	struct lease_terms terms;
};

struct lease_thread {
	const struct enforcer *enforcer;
	const struct shared_counters *shared;
	const struct loop *loop;
	pthread_t thread;
	int wake_thread;
	int wake_loop;
	sem_t answered;

	/* The main loop's own. */
	struct watch watch;
	struct lease_terms posted;
	pid_t posted_recorder;
	enum lease_cause posted_refusal;

	/* The thread's own. */
	struct lease lease;
	struct lease_terms terms;
	int recorder;      /* a pidfd, or -1 once it has gone */
	int64_t looked_at; /* steady */

	pthread_mutex_t lock; /* of the rest */
	struct lease_request request;
	struct host_guard host;
	struct lease published;
	struct lease_changes changes;
	bool failed;
	struct err failure;
};

/* Neither of these two can fail on an open eventfd, except to say that it was so already. */
static void wake(int event)
{
	(void)eventfd_write(event, 1);
}

static void clear(int event)
{
	(void)eventfd_read(event, &(eventfd_t){ 0 });
}

static void publish(struct lease_thread *t, const struct lease_changes *changes,
		    const struct err *failure)
{
	pthread_mutex_lock(&t->lock);
	t->published = t->lease;
	for (size_t i = 0; i < changes->count; i++)
		APPEND(t->changes.items, t->changes.count, changes->items[i]);
	if (failure && !t->failed) {
		t->failed = true;
		t->failure = *failure;
	}
	pthread_mutex_unlock(&t->lock);
	if (failure || changes->count)
		wake(t->wake_loop);
}

static enum lease_cause find_veto(struct lease_thread *t)
{
	pthread_mutex_lock(&t->lock);
	const bool outdated = host_guard_is_overdue(&t->host);

	pthread_mutex_unlock(&t->lock);
	if (t->terms.veto)
		return t->terms.veto;
	if (t->recorder < 0)
		return CAUSE_RECORDER_SILENT;
	return outdated ? CAUSE_RULES_OUTDATED : CAUSE_NONE;
}

static void keep(struct lease_thread *t)
{
	struct lease_terms terms = t->terms;
	struct lease_changes changes = { 0 };
	struct err e;

	terms.veto = find_veto(t);
	const int result = lease_keep(&t->lease, t->enforcer, &terms, t->shared, &changes, &e);

	publish(t, &changes, result < 0 ? &e : NULL);
	free(changes.items);
}

static void sleep_until_due(struct lease_thread *t)
{
	struct pollfd events[] = { { t->wake_thread, POLLIN, 0 }, { t->recorder, POLLIN, 0 } };
	/* From before the last commit: one that had to wait is put right at once. */
	int64_t due = t->looked_at + LEASE_INTERVAL;

	if (t->terms.deadline > t->looked_at)
		due = clock_sooner(due, t->terms.deadline);
	if (poll(events, ARRAY_LEN(events), clock_poll_timeout(due)) <= 0)
		return;
	if (events[0].revents)
		clear(t->wake_thread);
	if (events[1].revents)
		io_close(&t->recorder);
}

static struct lease_request take_request(struct lease_thread *t)
{
	pthread_mutex_lock(&t->lock);
	const struct lease_request request = t->request;

	t->request = (struct lease_request){ 0 };
	if (request.forget)
		t->failed = false;
	pthread_mutex_unlock(&t->lock);
	return request;
}

static void obey(struct lease_thread *t, const struct lease_request *request)
{
	t->terms = request->terms;
	if (request->forget)
		memset(t->lease.links, 0, sizeof(t->lease.links));
	if (!request->new_recorder)
		return;
	/* The last one's death is a cut, however soon the next one runs. */
	io_close(&t->recorder);
	keep(t);
	t->recorder = request->recorder;
}

static void *run_thread(void *context)
{
	struct lease_thread *t = context;

	priority_set(PRIORITY_LEASE);
	for (;;) {
		const struct lease_request request = take_request(t);

		if (request.stop)
			return NULL;
		t->looked_at = clock_steady();
		if (request.pending)
			obey(t, &request);
		keep(t);
		if (request.pending)
			sem_post(&t->answered);
		sleep_until_due(t);
	}
}

static void on_woken(void *context)
{
	const struct lease_thread *t = context;

	clear(t->wake_loop);
}

static void release(struct lease_thread *t)
{
	loop_drop(t->loop, &t->wake_loop);
	io_close(&t->wake_thread);
	io_close(&t->recorder);
	host_guard_close(&t->host);
	free(t->changes.items);
	sem_destroy(&t->answered);
	pthread_mutex_destroy(&t->lock);
	free(t);
}

/* Signals are for the main loop, which reads them from a descriptor. */
static int create_thread(struct lease_thread *t, struct err *e)
{
	pthread_attr_t attributes;
	sigset_t all;
	int cause = pthread_attr_init(&attributes);

	if (cause)
		return err_set(e, cause, "cannot start the lease's thread");
	sigfillset(&all);
	cause = pthread_attr_setsigmask_np(&attributes, &all);
	if (!cause)
		cause = pthread_create(&t->thread, &attributes, run_thread, t);
	pthread_attr_destroy(&attributes);
	return cause ? err_set(e, cause, "cannot start the lease's thread") : 0;
}

static int open_events(struct lease_thread *t, struct err *e)
{
	if (sem_init(&t->answered, 0, 0) < 0 ||
	    (t->wake_thread = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
	    (t->wake_loop = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
		return err_set(e, errno, "cannot start the lease's thread");
	t->watch = (struct watch){ on_woken, t };
	return loop_add(t->loop, t->wake_loop, &t->watch, e);
}

struct lease_thread *lease_thread_start(const struct enforcer *enforcer,
					const struct shared_counters *shared,
					const struct loop *loop, struct err *e)
{
	struct lease_thread *t = mem_zeroed(1, sizeof(*t));

	t->enforcer = enforcer;
	t->shared = shared;
	t->loop = loop;
	t->wake_thread = t->wake_loop = t->recorder = -1;
	t->terms.deadline = t->posted.deadline = NEVER;
	if (priority_mutex_init(&t->lock, e) < 0) {
		free(t);
		return NULL;
	}
	if (host_guard_open(&t->host, e) < 0 || open_events(t, e) < 0 || create_thread(t, e) < 0) {
		release(t);
		return NULL;
	}
	return t;
}

static void send_request(struct lease_thread *t, const struct lease_request *request)
{
	pthread_mutex_lock(&t->lock);
	t->request = *request;
	t->request.pending = true;
	t->request.terms = t->posted;
	pthread_mutex_unlock(&t->lock);
	wake(t->wake_thread);
	if (!request->stop)
		TEMP_FAILURE_RETRY(sem_wait(&t->answered));
}

void lease_thread_stop(struct lease_thread **thread)
{
	if (!*thread)
		return;
	send_request(*thread, &(struct lease_request){ .stop = true });
	pthread_join((*thread)->thread, NULL);
	release(*thread);
	*thread = NULL;
}

static bool terms_equal(const struct lease_terms *a, const struct lease_terms *b)
{
	return memcmp(a->links, b->links, sizeof(a->links)) == 0 && a->veto == b->veto &&
	       a->deadline == b->deadline && a->on_full == b->on_full;
}

static int take_failure(struct lease_thread *t, struct err *e)
{
	pthread_mutex_lock(&t->lock);
	const bool failed = t->failed;

	if (failed)
		*e = t->failure;
	t->failed = false;
	pthread_mutex_unlock(&t->lock);
	return failed ? -1 : 0;
}

int lease_thread_post(struct lease_thread *t, const struct lease_terms *terms,
		      const struct child *recorder, struct err *e)
{
	struct lease_request request = { .new_recorder = recorder->pid != t->posted_recorder,
					 .recorder = -1 };
	/* A turn of the loop often sees the recorder's state change before the thread would. */
	const enum lease_cause refusal = lease_refusal(terms, t->shared);

	if (request.new_recorder && recorder->pid &&
	    (request.recorder = fcntl(recorder->pidfd, F_DUPFD_CLOEXEC, 0)) < 0)
		return err_set(e, errno, "cannot watch the recorder");
	if (request.new_recorder || refusal != t->posted_refusal ||
	    !terms_equal(terms, &t->posted)) {
		t->posted = *terms;
		t->posted_recorder = recorder->pid;
		t->posted_refusal = refusal;
		send_request(t, &request);
	}
	return take_failure(t, e);
}

void lease_thread_forget(struct lease_thread *t)
{
	memset(t->posted.links, 0, sizeof(t->posted.links));
	send_request(t, &(struct lease_request){ .forget = true });
}

void lease_thread_note_host(struct lease_thread *t, const struct prefixes *host, int64_t at)
{
	pthread_mutex_lock(&t->lock);
	host_guard_note(&t->host, host, at);
	pthread_mutex_unlock(&t->lock);
}

struct lease_changes lease_thread_collect(struct lease_thread *t, struct lease *lease)
{
	pthread_mutex_lock(&t->lock);
	const struct lease_changes changes = t->changes;

	t->changes = (struct lease_changes){ 0 };
	*lease = t->published;
	pthread_mutex_unlock(&t->lock);
	return changes;
}
