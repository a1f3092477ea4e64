/*
 * The summary has a fixed size, whatever the guest did. Its lists take turns to add an item, so
 * that a flood of one kind cannot crowd out the rest, and `omitted` counts what did not fit.
 */
#include "core/json.h"
#include "report/findings/findings.h"
#include "report/render/render.h"

/* For the counts in `omitted`, which grow last. */
#define RESERVE 200

enum list_id {
	LIST_REASONS,
	LIST_FINDINGS,
	LIST_HOSTS,
	LIST_BLOCKED,
	LIST_ADDENDA,
	LISTS,
};

struct list {
	const char *key;
	json_t *candidates; /* more of them than can fit, or all */
	uint64_t total;
};

/* No item is shorter than 40 bytes. */
#define CANDIDATES_MAX (SUMMARY_MAX / 40)

static json_t *pick(const json_t *row, const char *const *keys)
{
	json_t *picked = json_build("{}");

	for (; *keys; keys++)
		json_merge(picked, json_build("{sO?}", *keys, json_object_get(row, *keys)));
	return picked;
}

static void add_row(struct list *list, const struct report *r, enum section_id id, size_t index,
		    const char *const *keys)
{
	if (list->total++ >= CANDIDATES_MAX)
		return;

	scoped_json json_t *row = r->sections[id].describe(r->input, r->sections[id].rows[index]);

	scoped_json json_t *item = pick(row, keys);
	const size_t count = json_array_size(list->candidates);

	/* As for a name that was asked for as A and as AAAA. */
	if (count && json_equal(item, json_array_get(list->candidates, count - 1)))
		list->total--;
	else
		json_push(list->candidates, json_incref(item));
}

static void list_hosts(struct list *list, const struct report *r)
{
	static const char *const keys[] = { "name",
					    "name_source",
					    "through_gateway",
					    "address",
					    "bytes_from_guest",
					    "bytes_to_guest",
					    "excuse",
					    NULL };

	for (size_t i = 0; i < r->sections[SECTION_HOSTS].count; i++)
		add_row(list, r, SECTION_HOSTS, i, keys);
}

static void list_blocked(struct list *list, const struct report *r)
{
	static const char *const keys[] = { "name", "address", "port", NULL };

	for (size_t i = 0; i < r->sections[SECTION_GATEWAY].count; i++) {
		const struct gateway_row *row = r->sections[SECTION_GATEWAY].rows[i];

		if (gateway_row_is_refused(row) && !gateway_row_is_routine(row) && !row->excuse)
			add_row(list, r, SECTION_GATEWAY, i, keys);
	}
	for (size_t i = 0; i < r->sections[SECTION_DESTINATIONS].count; i++) {
		const struct destination *d = r->sections[SECTION_DESTINATIONS].rows[i];

		if (decision_blocks(d->place->decision) && !d->excuse && !d->scan)
			add_row(list, r, SECTION_DESTINATIONS, i, keys);
	}
}

/* The first of each kind, then the second of each, and so on. */
static void list_findings(struct list *list, const struct findings *findings)
{
	static const char *const keys[] = { "kind",    "text",   "blocked", "name",
					    "address", "frames", NULL };

	list->total = findings->count;
	for (size_t i = 0; i < FINDINGS_OF_A_KIND_MAX; i++) {
		for (size_t kind = 0; kind < FINDING_KINDS; kind++) {
			if (i < json_array_size(findings->lists[kind]))
				json_push(list->candidates,
					  pick(json_array_get(findings->lists[kind], i), keys));
		}
	}
}

/* Whatever the labels hold, half of the room is left for the rest. */
static json_t *labels_that_fit(json_t *labels, json_t *omitted)
{
	json_t *kept = json_build("{}");

	json_each_member(labels, key, value) {
		json_put(kept, key, json_incref(value));
		if (render_json_size(kept) > SUMMARY_MAX / 2)
			json_object_del(kept, key);
	}
	if (json_object_size(kept) < json_object_size(labels))
		json_put(omitted, "labels",
			 json_count(json_object_size(labels) - json_object_size(kept)));
	return kept;
}

static json_t *pick_job(const json_t *job)
{
	static const char *const keys[] = { "profile",       "outcome",        "stage",
					    "exit_status",   "sample_sha256",  "image_sha256",
					    "policy_sha256", "results_sha256", NULL };

	return json_is_object(job) ? pick(job, keys) : json_null();
}

static json_t *start_summary(const struct report *r, json_t *omitted)
{
	const json_t *source = json_object_get(r->head, "source");

	return json_build("{sO sO? sO? sO? so sO sO s[] s[] s[] s[] so}", "format",
			  json_object_get(r->head, "format"), "run", json_object_get(source, "run"),
			  "name", json_object_get(source, "name"), "sha256",
			  json_object_get(source, "sha256"), "labels",
			  labels_that_fit(json_object_get(source, "labels"), omitted),
			  "completeness", json_object_get(r->head, "completeness"), "verdict",
			  json_object_get(r->head, "verdict"), "reasons", "findings", "hosts",
			  "blocked", "omitted", omitted);
}

static void fill(json_t *summary, const struct list lists[LISTS])
{
	size_t room = SUMMARY_MAX - RESERVE - render_json_size(summary);

	for (size_t i = 0; i < CANDIDATES_MAX; i++) {
		for (const struct list *list = lists; list < lists + LISTS; list++) {
			json_t *taken = json_object_get(summary, list->key);
			json_t *item = json_array_size(taken) == i
					       ? json_array_get(list->candidates, i)
					       : NULL;
			const size_t size = item ? render_json_size(item) + strlen(",") : 0;

			if (!item || size > room)
				continue;
			room -= size;
			json_push(taken, json_incref(item));
		}
	}
}

void render_summary(const struct report *r, FILE *out)
{
	json_t *reasons = json_object_get(r->head, "reasons");
	json_t *addenda = json_object_get(r->head, "addenda");
	json_t *omitted = json_build("{}");
	scoped_json json_t *summary = start_summary(r, omitted);
	struct list lists[LISTS] = {
		[LIST_REASONS] = { "reasons", json_incref(reasons), json_array_size(reasons) },
		[LIST_FINDINGS] = { "findings", json_build("[]") },
		[LIST_HOSTS] = { "hosts", json_build("[]") },
		[LIST_BLOCKED] = { "blocked", json_build("[]") },
		[LIST_ADDENDA] = { "addenda", json_incref(addenda), json_array_size(addenda) }
	};

	json_put(summary, "simulated", json_boolean(json_get_flag(r->head, "simulated")));
	json_put(summary, "job", pick_job(json_object_get(r->head, "job")));
	json_put(summary, "addenda", json_build("[]"));
	list_findings(&lists[LIST_FINDINGS], r->findings);
	list_hosts(&lists[LIST_HOSTS], r);
	list_blocked(&lists[LIST_BLOCKED], r);
	fill(summary, lists);
	for (const struct list *list = lists; list < lists + LISTS; list++) {
		const size_t taken = json_array_size(json_object_get(summary, list->key));

		if (taken < list->total)
			json_put(omitted, list->key, json_count(list->total - taken));
		json_decref(list->candidates);
	}
	render_json_line(summary, out);
}
