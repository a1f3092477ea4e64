/* All that a report has found, within fixed limits. What does not fit is counted. */
#pragma once

#include "core/map.h"
#include "decode/observer.h"
#include "firewall/replay/frame_decision.h"
#include "report/findings/chart.h"

#define DESTINATIONS_MAX 50000 /* of the blocked ones, and again of the others */
#define OBSERVATIONS_MAX 50000 /* of each kind */
#define GATEWAY_ROWS_MAX 50000 /* of each rank */
#define NAMES_MAX 100000
#define TABLE_BYTES_MAX ((size_t)12 * 1024 * 1024)
#define EVENTS_MAX 250000
#define HOST_EVENTS_MAX 5000

/* Beside IP's protocol numbers. */
enum {
	PROTOCOL_NUMBER_ARP = 256,
	PROTOCOL_NUMBER_LINK, /* the port is then the ethertype */
};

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
	CUTS,
};

/* The gateway's rows, in the order shown. Each has a table, so none can crowd out another. */
enum gateway_row_rank {
	GATEWAY_ROWS_REFUSED,
	GATEWAY_ROWS_ROUTINE,
	GATEWAY_ROWS_WRITE,
	GATEWAY_ROWS_OTHER,
	GATEWAY_ROW_RANKS,
};

struct seen {
	struct mark first;
	int64_t last;
	uint64_t count;
	bool ignored;
};

/* Without padding, since it is a key. */
struct endpoint {
	const struct frame_decision *decision;
	const char *noise;    /* or NULL */
	const char *resolved; /* the name that the network last gave the address to, or NULL */
	struct ip address;
	int32_t port; /* the guest's own for an inbound flow; -1 for none */
	uint32_t protocol;
	uint32_t inbound;
};

struct destination {
	struct seen seen; /* counts flows */
	const struct endpoint *place;
	const char *claimed; /* the first name in its SNI or Host, or NULL */
	uint64_t frames[2];  /* by side */
	uint64_t bytes[2];
};

struct observation {
	struct seen seen;
	enum observation_kind kind;
	const struct destination *destination; /* or NULL */
	const char *texts[OBSERVATION_TEXTS];
};

/* A line of the timeline: a flow, an observation, a use of the gateway, or one of the host's
 * events. */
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

/* A host as the guest or an answer named it. The key is the name. */
struct naming {
	bool ignored;
	bool listed; /* it is a name, from a question, SNI, Host or CONNECT */
	bool sought; /* and not only in routine noise; or it is an address behind a proxy */
};

struct totals {
	uint64_t frames[2];
	uint64_t bytes[2];
	uint64_t kept_bytes;
	uint64_t malformed;
	uint64_t clipped;
	uint64_t tcp_flows;
	uint64_t udp_flows;
	uint64_t other_flows;
	uint64_t routine;
	uint64_t ignored;
	/* Frames that are neither routine nor set aside. */
	uint64_t blocked;
	uint64_t forged;
	uint64_t answered_though_blocked;
	/* Uses of the gateway that are neither routine nor set aside. */
	uint64_t gateway_refused;
	uint64_t gateway_audited;
	uint64_t gateway_trimmed; /* answers that had addresses removed */
	bool gateway_torn;        /* its log ends in the middle of a line */
	uint64_t console_bytes;
	uint64_t seccomp_kills;
	uint64_t panics;
	uint64_t decode_errors[DECODE_ERRORS];
	uint64_t cuts[CUTS];
};

struct findings {
	const struct ignore_list *ignored;
	struct map destinations[2]; /* the blocked ones first */
	struct map observations[OBSERVATION_KINDS];
	struct map gateway_rows[GATEWAY_ROW_RANKS];
	struct map gateway_rules; /* these two only keep texts */
	struct map gateway_details;
	struct map names;     /* to struct naming */
	struct map addresses; /* to a name */
	struct event *events;
	size_t event_count;
	json_t *host_events;
	json_t *consoles; /* { console, bytes, tail_bytes, tail } */
	struct names damage;
	struct totals totals;
	struct chart chart;
};

void findings_init(struct findings *findings, const struct ignore_list *ignored);
void findings_free(struct findings *findings);

/* The last name that an answer gave the address to, or NULL. */
const char *findings_name_of(const struct findings *findings, const struct ip *address);

/* NULL if the table is full. */
struct destination *findings_destination(struct findings *findings, const struct endpoint *place,
					 const struct mark *mark);

/* Returns whether it is set aside. destination may be NULL. */
bool findings_see(struct findings *findings, enum observation_kind kind,
		  const char *const texts[OBSERVATION_TEXTS], struct destination *destination,
		  const struct mark *mark, int32_t guest_port);

/* A name that the gateway was asked for. */
void findings_name(struct findings *findings, const char *name, bool routine);

/* Returns its number from 1 on, or 0 if the timeline is full. */
uint32_t findings_add_event(struct findings *findings, const struct event *event);

/* From events.jsonl. */
void findings_add_host_event(struct findings *findings, json_t *event);
