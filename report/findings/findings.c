#include "report/findings/findings.h"

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "report/tables/ignore_list.h"

#define SENTENCE_MAX 1000

const char *finding_kind_name(enum finding_kind kind)
{
	static const char *const names[FINDING_KINDS] = {
		"upload",           "download",       "beacon",        "unusual_port",
		"tunnel",           "dns_tunnel",     "name_mismatch", "bare_address",
		"unresolved_names", "other_resolver", "mail",          "scan"
	};

	return names[kind];
}

void findings_free(struct findings *f)
{
	for (size_t kind = 0; kind < FINDING_KINDS; kind++)
		json_decref(f->lists[kind]);
	json_decref(f->scan_rows);
	map_free(&f->subjects);
}

json_t *findings_list(const struct findings *f)
{
	json_t *all = json_build("[]");

	for (size_t kind = 0; kind < FINDING_KINDS; kind++) {
		json_each_item(f->lists[kind], i, finding)
			json_push(all, json_incref(finding));
	}
	return all;
}

static void cite_frame(struct frames_cited *c, uint64_t number)
{
	size_t at = 0;

	while (at < c->count && c->numbers[at] < number)
		at++;
	if (!number || at == FINDING_FRAMES_MAX || (at < c->count && c->numbers[at] == number))
		return;
	c->count += c->count < FINDING_FRAMES_MAX;
	memmove(c->numbers + at + 1, c->numbers + at, (c->count - 1 - at) * sizeof(number));
	c->numbers[at] = number;
}

void cite(struct frames_cited *c, const struct seen *seen, bool passed)
{
	if (!c->any || seen->first.time < c->first)
		c->first = seen->first.time;
	if (!c->any || seen->last > c->last)
		c->last = seen->last;
	c->any = true;
	c->passed |= passed;
	cite_frame(c, seen->first.frame);
}

void cite_destination(struct frames_cited *c, const struct destination *d)
{
	cite(c, &d->seen, !destination_is_stopped(d));
}

void cite_observation(struct frames_cited *c, const struct observation *o)
{
	cite(c, &o->seen,
	     !destination_is_stopped(o->destination) && !gateway_row_is_refused(o->gateway));
}

static bool is_new(struct findings *f, const struct finding *finding)
{
	scoped_free char *key = text_format("%d %s", finding->kind, finding->subject);
	bool fresh;

	f->subjects.value_size = sizeof(finding->size);

	uint64_t *size = map_add_text(&f->subjects, key, &fresh);
	const uint64_t *known = f->known ? map_find_text(f->known, key) : NULL;

	if (!fresh)
		return false;
	*size = finding->size;
	if (!known || finding->size > 2 * *known)
		return true;
	f->set_aside++;
	return false;
}

static json_t *describe(const struct finding *finding, const char *text)
{
	const struct frames_cited *cited = finding->cited;
	const struct destination *d = finding->where;
	const char *name = finding->name || !d ? finding->name : endpoint_name(d->place);
	const bool has_address = d && !gateway_row_is_refused(d->gateway);
	json_t *frames = json_build("[]");

	for (size_t i = 0; i < cited->count; i++)
		json_push(frames, json_count(cited->numbers[i]));
	return json_build(
		"{ss so sb so ss? so so so}", "kind", finding_kind_name(finding->kind), "text",
		json_text(text), "blocked", !cited->passed, "name", json_text(name), "address",
		has_address ? destination_address(d).text : NULL, "frames", frames, "first_seen",
		json_time(cited->first), "last_seen", json_time(cited->last));
}

static bool is_simulated(const struct findings *f, const struct finding *finding)
{
	if (finding->where)
		return finding->where->place->decision->simulated;
	return f->policy->mode == MODE_SIMULATED && finding->cited->passed;
}

bool findings_add(struct findings *f, const struct finding *finding, const char *fmt, ...)
{
	json_t **list = &f->lists[finding->kind];
	char text[SENTENCE_MAX];

	if (finding->subject && !is_new(f, finding))
		return false;
	f->count++;
	f->passed += finding->cited->passed;
	if (!*list)
		*list = json_build("[]");
	if (json_array_size(*list) < FINDINGS_OF_A_KIND_MAX) {
		FORMAT_INTO(text, fmt);
		json_t *entry = describe(finding, text);

		json_put(entry, "simulated", json_boolean(is_simulated(f, finding)));
		json_push(*list, entry);
	}
	return true;
}

bool findings_may_cite(const struct findings *f, const struct destination *d)
{
	/* A guest can send what looks like an answer, so a flow is inbound only if it had a caller.
	 */
	return d && !d->place->noise && !d->excuse && d->amounts.frames[SIDE_GUEST] &&
	       !(d->place->inbound && d->amounts.frames[SIDE_NETWORK]) &&
	       !ignore_list_lists_place(f->tables->ignored, d->place);
}

bool findings_may_cite_call(const struct findings *f, const struct destination *d)
{
	const struct endpoint *p = d->place;

	return p->inbound && p->decision->action == ACTION_OBSERVED && !p->noise && !d->excuse &&
	       d->amounts.frames[SIDE_NETWORK] && !ignore_list_lists_place(f->tables->ignored, p);
}

struct host_text host_text_of(const struct destination *d)
{
	const char *name = endpoint_true_name(d->place);
	const struct address_text address = destination_address(d);
	struct host_text out;

	if (!name)
		TEXT_PUT(out.text, "%s", address.text);
	else if (endpoint_is_gateway(d->place))
		TEXT_PUT(out.text, "%.300s", name);
	else
		TEXT_PUT(out.text, "%.300s (%s)", name, address.text);
	return out;
}

struct host_text host_subject_of(const struct destination *d)
{
	const char *name = endpoint_true_name(d->place);
	struct host_text out;

	TEXT_PUT(out.text, "%s", name ? name : ip_format(&d->place->address).text);
	return out;
}

bool pinhole_of(const struct destination *d, struct rule_text *pinhole)
{
	static const char key[] = "allow = ";
	const struct frame_decision *j = d->place->decision;

	return j->action == ACTION_ALLOWED && j->rule && text_starts(j->rule, key) &&
	       rule_parse(j->rule + strlen(key), pinhole, ERR_IGNORED) == 0;
}

bool findings_begin_midway(const struct findings *f)
{
	return !f->manifest || manifest_follows_rollover(f->manifest);
}
