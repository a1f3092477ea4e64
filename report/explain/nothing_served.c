/* A resolver or a gateway that answers, but only with failures, leaves the guest as stranded. */
#include "core/json.h"
#include "core/ports.h"
#include "core/text.h"
#include "evidence/input_reader.h"
#include "report/explain/explain.h"

#define FAILURES_IN_A_PART_MIN 3

uint64_t explain_failures_needed(const json_t *manifest)
{
	const char *end = json_get_text(manifest, "end_reason");
	const bool is_whole_run =
		*end && !text_equal(end, "rollover") && !manifest_follows_rollover(manifest);

	return is_whole_run ? 1 : FAILURES_IN_A_PART_MIN;
}

static void check_answers(struct tables *tables, const json_t *manifest)
{
	const struct observation *failed = NULL;
	uint64_t failures = 0;

	map_each(&tables->observations[OBSERVATION_ANSWER], const struct observation, o) {
		const struct destination *d = o->destination;
		const char *status = o->texts[3];

		if (!d || d->place->port != PORT_DNS || d->excuse == EXCUSE_SELF_CHECK)
			continue;
		/* The gateway refuses by its lists, and its log says why. */
		if (endpoint_is_gateway(d->place) || text_equal(status, "NOERROR") ||
		    text_equal(status, "NXDOMAIN"))
			return;
		failed = o;
		failures += o->seen.count;
	}
	if (failed && failures >= explain_failures_needed(manifest))
		TEXT_PUT(
			tables->link.faults[FAULT_RESOLVER],
			"the guest could look up no name, since its resolver failed every question "
			"(%s); check that server, and 'resolver = %s'",
			failed->texts[3], ip_format(&failed->destination->place->address).text);
}

/* To have looked a name up is of no use to a guest if the proxy then reaches no server. */
static void check_gateway(struct tables *tables, const json_t *manifest)
{
	uint64_t questions_failed = 0;
	uint64_t requests_failed = 0;
	bool resolved = false;

	for (size_t rank = GATEWAY_ROWS_WRITE; rank < GATEWAY_ROW_RANKS; rank++) {
		map_each(&tables->gateway_rows[rank], const struct gateway_row, row) {
			const bool dns = gateway_row_is(row, GATEWAY_ROW_KIND, "dns");
			const bool failed = gateway_row_reached_nobody(row);

			if (!dns && !failed)
				return;
			resolved |= !failed;
			if (!gateway_row_is(row, GATEWAY_ROW_REASON, "upstream"))
				continue;
			questions_failed += dns ? row->seen.count : 0;
			requests_failed += dns ? 0 : row->seen.count;
		}
	}
	if (requests_failed + (resolved ? 0 : questions_failed) >=
	    explain_failures_needed(manifest))
		TEXT_PUT(tables->link.faults[FAULT_RESOLVER],
			 "the gateway reached nothing that the guest asked it for; check "
			 "'upstream' in "
			 "[gateway], and this host's own way out");
}

void explain_nothing_served(struct tables *tables, const json_t *manifest)
{
	/* A filter may have left out the answers that were good. */
	if (!*json_get_text(manifest, "filter"))
		check_answers(tables, manifest);
	check_gateway(tables, manifest);
}
