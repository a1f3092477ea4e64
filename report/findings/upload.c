/* Fetching takes small requests, so a host that gets more than it gives is being sent something. */
#include "core/text.h"
#include "core/units.h"
#include "report/findings/detect.h"

#define UPLOAD_MIN MIB
/* From here on it counts whatever came back. */
#define UPLOAD_LARGE (16 * MIB)

/* By a name, or else an address. */
struct receiver {
	const struct destination *busiest;
	uint64_t payload[2];
};

struct relayed {
	uint64_t bytes;
	bool unknown;
	const struct gateway_row *cap; /* the refusal, if one was met */
};

static bool met_cap(const struct gateway_row *row)
{
	return gateway_row_is(row, GATEWAY_ROW_REASON, cap_name(CAP_UPLOAD)) ||
	       gateway_row_is(row, GATEWAY_ROW_REASON, cap_name(CAP_WRITE));
}

static struct relayed relayed_to(const struct tables *tables, const char *name)
{
	struct relayed r = { 0 };

	for (size_t rank = 0; rank < GATEWAY_ROW_RANKS; rank++) {
		map_each(&tables->gateway_rows[rank], const struct gateway_row, row) {
			if (!gateway_row_is(row, GATEWAY_ROW_NAME, name))
				continue;
			r.bytes += row->bytes[SIDE_GUEST];
			r.unknown |= row->unclosed;
			r.cap = met_cap(row) ? row : r.cap;
		}
	}
	return r;
}

static void say(struct findings *f, const char *subject, const struct receiver *r,
		struct frames_cited *cited)
{
	const struct destination *d = r->busiest;
	const struct finding finding = { FINDING_UPLOAD, cited, d, .subject = subject,
					 .size = r->payload[SIDE_GUEST] };
	const struct units_text size = units_format_size(r->payload[SIDE_GUEST]);
	const struct relayed relayed =
		d->gateway ? relayed_to(f->tables, subject) : (struct relayed){ .unknown = true };

	if (relayed.cap) {
		cited->passed = relayed.bytes > 0;
		findings_add(f, &finding, "uploaded %s to %s, until the gateway stopped it at %s",
			     units_format_size(relayed.bytes).text, host_text_of(d).text,
			     relayed.cap->texts[GATEWAY_ROW_REASON]);
		return;
	}
	cited->passed &= relayed.unknown || relayed.bytes >= r->payload[SIDE_GUEST] / 2;
	findings_add(f, &finding, "%s %s to %s", cited->passed ? "uploaded" : "tried to upload",
		     size.text, host_text_of(d).text);
}

static bool may_cite(const struct findings *f, const struct destination *d)
{
	return findings_may_cite(f, d) || findings_may_cite_call(f, d);
}

static bool is_upload(const struct receiver *r)
{
	const uint64_t sent = r->payload[SIDE_GUEST];

	return sent >= UPLOAD_LARGE || (sent >= UPLOAD_MIN && sent > r->payload[SIDE_NETWORK]);
}

static void cite_and_say(struct findings *f, const char *subject, const struct receiver *r)
{
	struct frames_cited cited = { 0 };

	tables_each_destination(f->tables, const struct destination, d) {
		/* Those that had a fair part in it. */
		if (d->amounts.payload[SIDE_GUEST] >=
			    r->busiest->amounts.payload[SIDE_GUEST] / FINDING_FRAMES_MAX &&
		    may_cite(f, d) && text_equal(host_subject_of(d).text, subject))
			cite_destination(&cited, d);
	}
	say(f, subject, r, &cited);
}

void detect_uploads(struct findings *f)
{
	struct map receivers = { sizeof(struct receiver) };

	tables_each_destination(f->tables, const struct destination, d) {
		if (!d->amounts.payload[SIDE_GUEST] || !may_cite(f, d))
			continue;

		struct receiver *r = map_add_text(&receivers, host_subject_of(d).text, NULL);

		if (!r->busiest ||
		    d->amounts.payload[SIDE_GUEST] > r->busiest->amounts.payload[SIDE_GUEST])
			r->busiest = d;
		for (size_t side = 0; side < 2; side++)
			r->payload[side] += d->amounts.payload[side];
	}
	map_each(&receivers, const struct receiver, r) {
		if (is_upload(r))
			cite_and_say(f, map_key(&receivers, r), r);
	}
	map_free(&receivers);
}
