/* All that a report has found, within fixed limits. What does not fit is counted. */
#pragma once

#include "core/io.h"
#include "core/map.h"
#include "decode/content.h"
#include "decode/observer.h"
#include "decode/tls_keys.h"
#include "report/tables/chart.h"
#include "report/tables/destination.h"
#include "report/tables/link_facts.h"
#include "report/tables/probe_facts.h"

#define DESTINATIONS_MAX 50000 /* of the blocked ones, and again of the others */
#define OBSERVATIONS_MAX 50000 /* of each kind */
#define GATEWAY_ROWS_MAX 50000 /* of each rank */
#define NAMES_MAX 100000
#define TABLE_BYTES_MAX ((size_t)12 * 1024 * 1024)
#define EVENTS_MAX 250000
#define HOST_EVENTS_MAX 5000
#define CONTACTS_MAX 250000
#define NEIGHBOURS_MAX 4096
#define OWN_NAMES_MAX 4
#define LISTED_FLOWS_MAX 100000

enum cut {
	CUT_FLOWS,
	CUT_DESTINATIONS,
	CUT_OBSERVATIONS,
	CUT_NAMES,
	CUT_REASSEMBLY,
	CUT_TIMELINE,
	CUT_GATEWAY_ROWS,
	CUT_OPEN_GATEWAY_ROWS,
	CUT_GATEWAY_LINES,
	CUT_DECRYPTION,
	CUTS,
};

struct response_facts {
	uint16_t status;
	enum content content;
	uint64_t size;
	const char *location; /* these three may be "" */
	const char *type;
	const char *sha256;
};

struct observation {
	struct seen seen;
	enum observation_kind kind;
	enum excuse excuse;
	bool decrypted; /* it was inside TLS */
	uint32_t order;
	struct destination *destination; /* these three may be NULL */
	const struct response_facts *response;
	const struct gateway_row *gateway; /* what became of it there */
	const char *texts[OBSERVATION_TEXTS];
};

/* A line of the timeline: a flow, an observation, a use of the gateway, or a host's event. */
struct event {
	struct mark mark;
	const struct destination *destination;
	const struct observation *observation;
	const json_t *host;
	const struct gateway_row *entry;
	const char *detail; /* with a gateway row */
	uint64_t bytes[2];
	int32_t guest_port; /* -1 for none */
	uint32_t order;
};

/* A small exchange, of which a steady run is a beacon. */
struct contact {
	const struct destination *destination;
	const struct observation *request; /* NULL for a flow */
	int64_t time;
	uint64_t frame;
	uint64_t sent;
};

/* A host as the guest or an answer named it. The key is the name. */
struct naming {
	bool ignored;
	bool listed;   /* it is a name, from a question, SNI, Host or CONNECT */
	bool sought;   /* and not only in noise, or with an excuse; or an address behind a proxy */
	bool answered; /* with any record */
	bool denied;   /* the network said that it does not exist */
	bool aliased;  /* it has a CNAME */
	bool searched; /* it is another name with a search domain added */
};

struct totals {
	uint64_t frames[2];
	uint64_t bytes[2];
	uint64_t kept_bytes;
	uint64_t malformed;
	uint64_t clipped;
	uint64_t undecoded;
	uint64_t undecoded_passed; /* from or for the guest, and neither set aside nor excused */
	uint64_t tcp_flows;
	uint64_t udp_flows;
	uint64_t other_flows;
	uint64_t routine;
	uint64_t ignored;
	uint64_t excused;

	/* Frames that are not routine, set aside or excused. */
	uint64_t blocked;
	uint64_t forged;
	uint64_t answered_though_blocked;
	/* The same for uses of the gateway. */
	uint64_t gateway_refused;
	uint64_t gateway_audited;
	uint64_t gateway_trimmed;    /* answers that had addresses removed */
	uint64_t untrusting_names;   /* for which the guest took no certificate of ours */
	uint64_t unverified_servers; /* requests that failed for their server's certificate */
	bool gateway_torn;           /* its log ends in the middle of a line */
	uint64_t console_bytes;
	uint64_t seccomp_kills;
	uint64_t panics;
	uint64_t decode_errors[DECODE_ERRORS];
	uint64_t cuts[CUTS];
	uint64_t contacts_cut;
};

/* A flow, for an index. The key is its struct community_tuple. */
struct listed_flow {
	int64_t time;
	const struct destination *destination; /* of its first frame, or NULL */
};

struct gateway_connection {
	char name[DOMAIN_LEN_MAX + 1];
	bool caught;
};

struct tables {
	const struct ignore_list *ignored;
	struct expectations *expected;
	struct map destinations[2]; /* the blocked ones first */
	struct map observations[OBSERVATION_KINDS];
	struct map gateway_rows[GATEWAY_ROW_RANKS];
	struct map gateway_rules; /* these two only keep texts */
	struct map gateway_details;
	struct map names;       /* to struct naming */
	struct map addresses;   /* to a name */
	struct map resolutions; /* each pair of a name and an address */
	/* From before a rollover: the pairs as "ADDRESS NAME", and each address's last name. */
	struct map earlier_resolutions;
	struct map earlier_addresses;
	/* By the guest's port, the first name that the gateway's log has for a connection. */
	struct map gateway_connections;
	struct map responses;
	struct map hosts;
	struct tls_keys keys;
	bool hides_secrets; /* of the URLs inside TLS, for an export or an index */
	bool lists_flows;
	struct map listed_flows;
	bool has_more_flows; /* than are listed */
	struct link_facts link;
	struct probe_facts probes;
	struct contact *contacts;
	size_t contact_count;
	uint32_t last_order;
	struct event *events;
	size_t event_count;
	json_t *host_events;
	json_t *consoles; /* { console, bytes, tail_bytes, tail } */
	struct names damage;
	struct totals totals;
	struct chart chart;
};

/* The first destination with frames from d on, in either table. d is in table, or NULL. */
static inline struct destination *tables_destination_from(const struct tables *tables,
							  size_t *table, struct destination *d)
{
	while (d ? !d->seen.count : *table == 0)
		d = d ? map_next(d) : map_first(&tables->destinations[++*table]);
	return d;
}

#define tables_each_destination(tables, type, d)                                                   \
	for (size_t d##_table = 0, d##_once = 1; d##_once; d##_once = 0)                           \
		for (__typeof__(type) *(d) = tables_destination_from(                              \
			     tables, &d##_table, map_first((tables)->destinations));               \
		     d; (d) = tables_destination_from(tables, &d##_table, map_next(d)))
