/* What a self-check brings about that carries no tag: questions on the link, and the gateway's log.
 */
#include "core/clock.h"
#include "core/mem.h"
#include "core/text.h"
#include "report/collect/gateway_row.h"
#include "report/explain/explain.h"

/* Longer than a kernel goes on asking for a neighbour. */
#define MARGIN (10 * SECOND)

static bool is_during(const struct probe_facts *facts, const struct seen *seen)
{
	return seen->first.time >= facts->first - MARGIN && seen->last <= facts->last + MARGIN;
}

static void excuse_neighbour_questions(struct tables *tables)
{
	tables_each_destination(tables, struct destination, d) {
		const struct endpoint *p = d->place;

		if ((p->protocol == PROTOCOL_NUMBER_ARP || p->protocol == IPPROTO_ICMPV6) &&
		    !p->noise && decision_blocks(p->decision) && !p->decision->forged &&
		    is_during(&tables->probes, &d->seen) &&
		    map_find(&tables->probes.addresses, &p->address, sizeof(p->address)))
			d->excuse = EXCUSE_SELF_CHECK;
	}
}

/* A row counts as the check's only if its probes account for every use in it. */
static void excuse_row(struct tables *tables, struct gateway_row *row)
{
	const char *name = row->texts[GATEWAY_ROW_NAME];
	const bool dns = gateway_row_is(row, GATEWAY_ROW_KIND, "dns");
	scoped_free char *key = text_format("%s %d", name, dns ? 0 : row->port);
	struct probe_target *target = map_find_text(&tables->probes.targets, key);
	struct naming *naming = map_find_text(&tables->names, name);

	if (!target || target->uses < row->seen.count ||
	    !(target->open || row->simulated || gateway_row_is_refused(row)))
		return;
	target->uses -= row->seen.count;
	gateway_row_excuse(tables, row, EXCUSE_SELF_CHECK);
	if (naming)
		naming->sought = false;
}

static void seek_again(struct tables *tables, const struct gateway_row *row)
{
	const char *name = row->texts[GATEWAY_ROW_NAME];
	struct naming *naming = map_find_text(&tables->names, name);

	if (naming && !row->excuse && map_find_text(&tables->probes.names, name))
		naming->sought = true;
}

void explain_self_check(struct tables *tables)
{
	if (!tables->probes.seen)
		return;
	excuse_neighbour_questions(tables);
	for (size_t rank = 0; rank < GATEWAY_ROW_RANKS; rank++) {
		map_each(&tables->gateway_rows[rank], struct gateway_row, row)
			excuse_row(tables, row);
	}
	for (size_t rank = 0; rank < GATEWAY_ROW_RANKS; rank++) {
		map_each(&tables->gateway_rows[rank], const struct gateway_row, row)
			seek_again(tables, row);
	}
}
