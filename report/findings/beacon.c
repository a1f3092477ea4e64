/*
 * A beacon is a series of contacts at a steady pace: the same HTTP request again, or small flows of
 * much the same size to one host and port. Implants add jitter and miss a turn now and then, so it
 * is enough that most gaps lie near the median.
 */
#include "core/clock.h"
#include "core/mem.h"
#include "core/text.h"
#include "report/findings/detect.h"

#define CONTACTS_MIN 5
#define JITTER_PERCENT 35
#define STEADY_PERCENT 75
#define SIZE_PERCENT 25
#define SIZE_SLACK 64
/* A build makes its connections back to back, and those can be as even. */
#define REQUEST_GAP_MIN (200 * MILLISECOND)
#define FLOW_GAP_MIN (900 * MILLISECOND)
/* So can a few rounds of a loop in a build. An implant goes on. */
#define LOOP_ROUNDS_MAX 9
#define LOOP_TIME_MAX (10 * SECOND)

static int compare_places(const struct endpoint *a, const struct endpoint *b)
{
	const char *names[2] = { endpoint_true_name(a), endpoint_true_name(b) };

	if (a->port != b->port || a->protocol != b->protocol)
		return a->port != b->port ? a->port - b->port : a->protocol - b->protocol;
	if (!names[0] && !names[1])
		return memcmp(&a->address, &b->address, sizeof(a->address));
	if (!names[0] || !names[1])
		return names[0] ? -1 : 1;
	return strcmp(names[0], names[1]);
}

/* A query often carries a counter or the time. */
static int path_len(const struct observation *request)
{
	return (int)strcspn(request->texts[2], "?");
}

/* Requests come first, as they make the better sentence. */
static int compare_series(const struct contact *a, const struct contact *b)
{
	if (!a->request != !b->request)
		return a->request ? -1 : 1;

	const int order = compare_places(a->destination->place, b->destination->place);

	if (order || !a->request)
		return order;
	if (path_len(a->request) != path_len(b->request))
		return path_len(a->request) - path_len(b->request);
	return memcmp(a->request->texts[2], b->request->texts[2], (size_t)path_len(a->request));
}

static int compare_contacts(const void *left, const void *right)
{
	const struct contact *a = left;
	const struct contact *b = right;
	const int order = compare_series(a, b);

	if (order)
		return order;
	return a->time != b->time ? COMPARE(a->time, b->time) : COMPARE(a->frame, b->frame);
}

static int compare_numbers(const void *a, const void *b)
{
	return COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}

/* Sorts them. */
static int64_t median_of(int64_t *numbers, size_t count)
{
	qsort(numbers, count, sizeof(*numbers), compare_numbers);
	return numbers[count / 2];
}

/* Moves those of the usual size to the front, and returns how many. */
static size_t keep_alike(struct contact *series, size_t count, int64_t *scratch)
{
	size_t kept = 0;

	for (size_t i = 0; i < count; i++)
		scratch[i] = (int64_t)series[i].sent;

	const int64_t usual = median_of(scratch, count);

	for (size_t i = 0; i < count; i++) {
		if (llabs((int64_t)series[i].sent - usual) <=
		    usual * SIZE_PERCENT / 100 + SIZE_SLACK)
			series[kept++] = series[i];
	}
	return kept;
}

/* The median gap, or 0 if the pace is not steady. */
static int64_t pace_of(const struct contact *series, size_t count, int64_t *gaps)
{
	size_t steady = 0;

	for (size_t i = 1; i < count; i++)
		gaps[i - 1] = series[i].time - series[i - 1].time;

	const int64_t pace = median_of(gaps, count - 1);

	for (size_t i = 0; i < count - 1; i++)
		steady += llabs(gaps[i] - pace) <= pace / 100 * JITTER_PERCENT;
	return steady * 100 >= (count - 1) * STEADY_PERCENT ? pace : 0;
}

static void say(struct findings *f, const struct contact *series, size_t count, int64_t pace)
{
	const struct destination *d = series->destination;
	const struct observation *request = series->request;
	scoped_free char *subject = text_format("%s %d", host_subject_of(d).text, d->place->port);
	scoped_free char *how = NULL;
	struct frames_cited cited = { 0 };

	for (const struct contact *c = series; c < series + count; c++)
		cite(&cited, &(struct seen){ { c->time, c->frame }, c->time },
		     !destination_is_stopped(c->destination));
	if (request)
		how = text_format(", with %s %.*s", request->texts[1],
				  path_len(request) < 120 ? path_len(request) : 120,
				  request->texts[2]);
	else
		how = d->gateway ? text_copy("") : text_format(", on port %d", d->place->port);
	findings_add(f, &(struct finding){ FINDING_BEACON, &cited, d, .subject = subject },
		     "%s %s %zu times, about every %.*f s%s",
		     cited.passed ? "called" : "tried to call", host_text_of(d).text, count,
		     pace < 10 * SECOND, (double)pace / (double)SECOND, how);
}

/* Only plain HTTP says which program made it. */
static bool may_be_a_loop(const struct contact *series, size_t count)
{
	static const char *const tools[] = { "git/", "Debian APT-", "pip/" };

	if (count > LOOP_ROUNDS_MAX || series[count - 1].time - series->time >= LOOP_TIME_MAX)
		return false;
	for (size_t i = 0; series->request && i < ARRAY_LEN(tools); i++) {
		if (text_starts(series->request->texts[3], tools[i]))
			return true;
	}
	return !series->request;
}

static void check(struct findings *f, struct contact *series, size_t count)
{
	scoped_free int64_t *scratch = mem_zeroed(count, sizeof(*scratch));

	count = keep_alike(series, count, scratch);

	const int64_t pace = count >= CONTACTS_MIN ? pace_of(series, count, scratch) : 0;

	if (pace >= (series->request ? REQUEST_GAP_MIN : FLOW_GAP_MIN) &&
	    !may_be_a_loop(series, count))
		say(f, series, count, pace);
}

void detect_beacons(struct findings *f)
{
	struct contact *all = f->tables->contacts;
	size_t count = 0;

	for (size_t i = 0; i < f->tables->contact_count; i++) {
		const struct destination *d = all[i].destination;

		/* Connections to the gateway that name no host say nothing of where they go. */
		if (!d->scan && (!endpoint_is_gateway(d->place) || d->place->proxied) &&
		    findings_may_cite(f, d))
			all[count++] = all[i];
	}
	f->tables->contact_count = count;
	SORT(all, count, compare_contacts);
	for (size_t start = 0, end; start < count; start = end) {
		for (end = start + 1; end < count && compare_series(&all[start], &all[end]) == 0;)
			end++;
		if (end - start >= CONTACTS_MIN)
			check(f, all + start, end - start);
	}
}
