/* A host is what an operator asks about: one name at one address, whatever the ports and rules. */
#include "core/mem.h"
#include "core/text.h"
#include "report/explain/explain.h"

/* Each probe is small, but many to one address can add up. Fills a map from address to payload. */
static void add_up_probes(const struct tables *tables, struct map *probed)
{
	tables_each_destination(tables, const struct destination, d) {
		if (d->scan && !destination_is_stopped(d))
			*(uint64_t *)map_add(probed, &d->place->address, sizeof(struct ip), NULL) +=
				d->amounts.payload[SIDE_GUEST] + d->amounts.payload[SIDE_NETWORK];
	}
}

static bool carried_data(const struct destination *d, const struct map *probed)
{
	const uint64_t *payload = d->amounts.payload;

	if (d->place->noise || d->seen.ignored || destination_is_stopped(d) ||
	    gateway_row_reached_nobody(d->gateway))
		return false;
	if (d->scan && *(const uint64_t *)map_find(probed, &d->place->address, sizeof(struct ip)) <=
			       PROBE_PAYLOAD_MAX)
		return false;
	return d->amounts.frames[SIDE_GUEST] && (payload[SIDE_GUEST] || payload[SIDE_NETWORK]);
}

static void add_port(struct host *host, int32_t port)
{
	for (size_t i = 0; i < ARRAY_LEN(host->ports) && port > 0; i++) {
		if (!host->ports[i] || host->ports[i] == port) {
			host->ports[i] = (uint16_t)port;
			return;
		}
	}
	host->more_ports |= port > 0;
}

static struct host *add_destination(struct map *hosts, struct destination *d)
{
	const char *name = endpoint_name(d->place);
	scoped_free char *key =
		text_format("%s %p %d", destination_address(d).text, (const void *)name,
			    name == endpoint_true_name(d->place));
	bool fresh;
	struct host *host = map_add_text(hosts, key, &fresh);

	if (fresh)
		*host = (struct host){ d, d->seen.first, .excuse = d->excuse };
	if (d->amounts.bytes[SIDE_GUEST] > host->busiest->amounts.bytes[SIDE_GUEST])
		host->busiest = d;
	if (d->seen.first.frame < host->first.frame)
		host->first = d->seen.first;
	if (!d->excuse)
		host->excuse = EXCUSE_NONE;
	for (size_t side = 0; side < 2; side++)
		host->bytes[side] += d->amounts.bytes[side];
	if (!d->gateway || d->place->decision->caught)
		add_port(host, d->place->port);
	d->has_host = true;
	return host;
}

/* The frames only show the proxy's own port. Its log has those that it went on to. */
static void add_ports_beyond_gateway(const struct tables *tables, const struct map *proxied)
{
	for (size_t rank = 0; rank < GATEWAY_ROW_RANKS; rank++) {
		map_each(&tables->gateway_rows[rank], const struct gateway_row, row) {
			struct host *const *host =
				map_find_text(proxied, row->texts[GATEWAY_ROW_NAME]);

			if (host && !gateway_row_is_refused(row))
				add_port(*host, row->port);
		}
	}
}

void explain_hosts(struct tables *tables)
{
	struct map proxied = { sizeof(struct host *) };
	struct map probed = { sizeof(uint64_t) };

	add_up_probes(tables, &probed);
	tables_each_destination(tables, struct destination, d) {
		if (!carried_data(d, &probed))
			continue;

		struct host *host = add_destination(&tables->hosts, d);

		if (d->gateway && !d->place->decision->caught)
			*(struct host **)map_add_text(&proxied, d->place->claimed, NULL) = host;
	}
	add_ports_beyond_gateway(tables, &proxied);
	map_free(&proxied);
	map_free(&probed);
}
