#include "capture/recorder/syncer.h"

#include <errno.h>
#include <sys/resource.h>

#include "core/clock.h"
#include "core/process/message.h"

#define NICENESS 10

static bool closes(const struct sync_job *job)
{
	return job->message.type == MESSAGE_CLOSED;
}

/* With the supervisor gone nobody hears; the files are then left for salvage. */
static bool tell(const struct syncer *s, const struct recorder_message *message)
{
	return message_send(s->channel, message, sizeof(*message), -1) == 0;
}

static void do_job(struct syncer *s, struct sync_job *job)
{
	struct recorder_message *message = &job->message;
	const int result =
		closes(job) ? sink_close(&job->sink, &message->file.digest, &message->file.bytes)
			    : sink_sync(&job->sink);

	if (result < 0) {
		const struct recorder_message failure = { MESSAGE_SYNC_FAILED, message->kind,
							  message->index, .error = errno };

		s->error = failure.error;
		tell(s, &failure);
	}
	if (closes(job))
		tell(s, message);
}

static void *run(void *syncer)
{
	struct syncer *s = syncer;

	/* A hash that was put off can wait for the guests and the writer. It is no harm if refused.
	 */
	setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICENESS);
	pthread_mutex_lock(&s->lock);
	s->started = true;
	pthread_cond_broadcast(&s->changed);
	for (;;) {
		while (!s->count)
			pthread_cond_wait(&s->changed, &s->lock);
		struct sync_job *job = &s->jobs[s->first];

		pthread_mutex_unlock(&s->lock);
		do_job(s, job);
		pthread_mutex_lock(&s->lock);
		s->segments -= closes(job);
		s->first = (s->first + 1) % SYNCER_JOBS_MAX;
		s->count--;
		pthread_cond_broadcast(&s->changed);
	}
	return NULL;
}

int syncer_start(struct syncer *s, int channel, struct err *e)
{
	pthread_t thread;

	*s = (struct syncer){ PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
			      .channel = channel };
	const int cause = pthread_create(&thread, NULL, run, s);

	if (cause)
		return err_set(e, cause, "cannot start the thread that syncs");
	/* The seccomp filter, which comes next, would not let it set its priority. */
	pthread_mutex_lock(&s->lock);
	while (!s->started)
		pthread_cond_wait(&s->changed, &s->lock);
	pthread_mutex_unlock(&s->lock);
	return 0;
}

static void add_job(struct syncer *s, const struct sync_job *job)
{
	pthread_mutex_lock(&s->lock);
	while (s->count == SYNCER_JOBS_MAX ||
	       (closes(job) && s->segments == SEGMENTS_UNFINISHED_MAX))
		pthread_cond_wait(&s->changed, &s->lock);
	s->jobs[(s->first + s->count++) % SYNCER_JOBS_MAX] = *job;
	s->segments += closes(job);
	pthread_cond_broadcast(&s->changed);
	pthread_mutex_unlock(&s->lock);
}

void syncer_sync(struct syncer *s, struct sink *sink, enum file_kind kind, uint32_t index)
{
	if (!sink_is_open(sink) || !sink->dirty)
		return;
	add_job(s, &(struct sync_job){ *sink, { MESSAGE_SYNC_FAILED, kind, index } });
	sink->dirty = false;
}

void syncer_close(struct syncer *s, struct sink *sink, const struct recorder_message *message)
{
	add_job(s, &(struct sync_job){ *sink, *message });
	*sink = (struct sink){ .fd = -1 };
}

bool syncer_is_idle(struct syncer *s)
{
	pthread_mutex_lock(&s->lock);
	const bool idle = !s->count;

	pthread_mutex_unlock(&s->lock);
	return idle;
}

void syncer_wait(struct syncer *s, _Atomic int64_t *heartbeat)
{
	pthread_mutex_lock(&s->lock);
	while (s->count) {
		pthread_cond_wait(&s->changed, &s->lock);
		*heartbeat = clock_steady();
	}
	pthread_mutex_unlock(&s->lock);
}
