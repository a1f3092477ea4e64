/*
 * A clock looks its servers up once and then asks them for days. After a rollover, a restart of
 * the run or a restored snapshot, the look-up is not in the bundle, so [expected] cannot know them
 * by name. They are told by their shape instead, which neither a scan nor an upload fits.
 */
#include "core/clock.h"
#include "core/mem.h"
#include "core/ports.h"
#include "evidence/input_reader.h"
#include "report/explain/explain.h"
#include "report/tables/expectations.h"

#define SERVERS_MAX 8 /* a pool's name has four addresses of each family */
#define BURST_MAX 8
#define NTP_SIZE_MIN 48
#define POLL_MIN (8 * SECOND)

static bool is_unnamed_time_server(const struct destination *d)
{
	const struct endpoint *p = d->place;

	return p->protocol == IPPROTO_UDP && p->port == PORT_NTP && !p->inbound && !p->resolved &&
	       !p->noise && !d->excuse && !p->decision->forged && !ip_is_private(&p->address);
}

static bool is_polled(const struct destination *d)
{
	const uint64_t requests = d->amounts.frames[SIDE_GUEST];
	const int64_t span = d->seen.last - d->seen.first.time;

	return destination_is_ntp(d) && d->amounts.payload[SIDE_GUEST] >= NTP_SIZE_MIN * requests &&
	       (int64_t)requests <= BURST_MAX + span / POLL_MIN;
}

static bool expects_a_clock(const struct tables *tables)
{
	static const char *const pools[] = { "2.debian.pool.ntp.org", "2.pool.ntp.org",
					     "ntp.ubuntu.com", "time.windows.com" };
	const struct ignore_list *expected = expectations_at(tables->expected, NEVER - 1);

	for (size_t i = 0; i < ARRAY_LEN(pools); i++) {
		if (ignore_list_has_name(expected, pools[i]))
			return true;
	}
	return false;
}

void explain_time_servers(struct tables *tables, const json_t *manifest)
{
	const bool saw_boot = tables->link.dhcp_requests > 0;
	size_t servers = 0;

	if (!manifest_follows_rollover(manifest) && (saw_boot || !expects_a_clock(tables)))
		return;
	tables_each_destination(tables, const struct destination, d)
		servers += is_unnamed_time_server(d);
	if (servers > SERVERS_MAX)
		return;
	tables_each_destination(tables, struct destination, d) {
		if (is_unnamed_time_server(d) && is_polled(d))
			d->excuse = EXCUSE_ROUTINE;
	}
}
