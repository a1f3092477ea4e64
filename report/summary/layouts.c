/* The title and the columns of each section. */
#include "report/summary/rows.h"
#include "report/summary/sections.h"

#define FIRST "first_seen", "First seen", CELL_TIME
#define FRAME "frame", "Frame", CELL_NUMBER, true
#define COUNT "count", "Times", CELL_NUMBER
#define NAME "name", "Name", CELL_TEXT, true
#define ADDRESS "address", "Address", CELL_TEXT
#define PORT "port", "Port", CELL_NUMBER
#define ACTION "action", "Action", CELL_TEXT, true
#define EXCUSE "excuse", "No flag", CELL_TEXT, true, true
#define SIMULATED "simulated", "Simulated", CELL_TEXT, true, true
#define SENT "bytes_from_guest", "Sent", CELL_BYTES, true
#define RECEIVED "bytes_to_guest", "Received", CELL_BYTES, true

static const struct column host_columns[] = {
	{ NAME },  { ADDRESS, true }, { "ports", "Ports", CELL_TEXT, true },
	{ SENT },  { RECEIVED },      { FIRST, true },
	{ FRAME }, { EXCUSE },        { SIMULATED },
	{ 0 }
};
static const struct column scan_columns[] = { { "addresses", "Addresses", CELL_NUMBER, true },
					      { ADDRESS, true, true },
					      { "ports", "Ports", CELL_TEXT, true },
					      { "answered", "Answered", CELL_NUMBER, true },
					      { SENT },
					      { RECEIVED },
					      { FIRST, true },
					      { "last_seen", "Last seen", CELL_TIME },
					      { FRAME },
					      { 0 } };
static const struct column gateway_columns[] = { { "decision", "Decision", CELL_TEXT, true },
						 { "reason", "Reason", CELL_TEXT, true },
						 { NAME },
						 { "class", "Class", CELL_TEXT, true },
						 { "kind", "Kind", CELL_TEXT, true },
						 { "method", "Method", CELL_TEXT, true, true },
						 { "type", "Type", CELL_TEXT, true, true },
						 { PORT, true },
						 { ADDRESS },
						 { "removed", "Removed" },
						 { "bound", "Bound for", CELL_TEXT, true, true },
						 { "sent_sha256", "SHA-256 of what was sent",
						   CELL_TEXT, false, true },
						 { SIMULATED },
						 { COUNT, true },
						 { SENT },
						 { RECEIVED },
						 { FIRST, true },
						 { "last_seen", "Last seen", CELL_TIME },
						 { "rule", "Rule" },
						 { EXCUSE },
						 { 0 } };
static const struct column destination_columns[] = { { ACTION },
						     { NAME },
						     { "protocol", "Proto", CELL_TEXT, true },
						     { ADDRESS, true },
						     { PORT, true },
						     { "direction", "Direction" },
						     { "flows", "Flows", CELL_NUMBER },
						     { SENT },
						     { RECEIVED },
						     { FIRST, true },
						     { "last_seen", "Last seen", CELL_TIME },
						     { FRAME },
						     { "rule", "Rule", CELL_TEXT, true },
						     { "label", "Label" },
						     { SIMULATED },
						     { EXCUSE },
						     { 0 } };
static const struct column question_columns[] = {
	{ NAME },          { "type", "Type", CELL_TEXT, true },
	{ ADDRESS, true }, { PORT },
	{ ACTION },        { COUNT, true },
	{ FIRST, true },   { FRAME },
	{ EXCUSE },        { 0 }
};
static const struct column answer_columns[] = { { NAME },
						{ "type", "Type", CELL_TEXT, true },
						{ "value", "Answer", CELL_TEXT, true },
						{ "status", "Status", CELL_TEXT, true },
						{ "address", "From" },
						{ SIMULATED },
						{ COUNT },
						{ FIRST },
						{ FRAME },
						{ 0 } };
static const struct column tls_columns[] = { { NAME },
					     { "transport", "Over", CELL_TEXT, true },
					     { "alpn", "ALPN", CELL_TEXT, true },
					     { "ja4", "JA4", CELL_TEXT, true },
					     { ADDRESS },
					     { PORT },
					     { COUNT },
					     { FIRST },
					     { FRAME },
					     { 0 } };
static const struct column http_columns[] = { { NAME },
					      { "method", "Method", CELL_TEXT, true },
					      { "scheme", "Scheme", CELL_TEXT, true },
					      { "path", "Path", CELL_TEXT, true },
					      { "status", "Status", CELL_NUMBER, true },
					      { "content_type", "Type", CELL_TEXT, true },
					      { "size", "Size", CELL_BYTES, true },
					      { COUNT, true },
					      { FIRST },
					      { FRAME },
					      { ADDRESS },
					      { PORT },
					      { "location", "Redirect" },
					      { "user_agent", "User-Agent" },
					      { "sha256", "SHA-256" },
					      { SIMULATED },
					      { 0 } };
static const struct column console_columns[] = { { "kind", "Event", CELL_TEXT, true },
						 { "detail", "Detail", CELL_TEXT, true },
						 { COUNT, true },
						 { FIRST, true },
						 { "text", "Line" },
						 { 0 } };
static const struct column routine_columns[] = { { "noise", "Kind", CELL_TEXT, true },
						 { "protocol", "Proto", CELL_TEXT, true },
						 { ADDRESS, true },
						 { PORT },
						 { ACTION },
						 { "frames_from_guest", "Sent", CELL_NUMBER, true },
						 { "frames_to_guest", "Received", CELL_NUMBER,
						   true },
						 { FRAME },
						 { 0 } };
static const struct column timeline_columns[] = { { "time", "Time", CELL_TIME, true },
						  { "source", "Source", CELL_TEXT, true },
						  { "event", "Event", CELL_TEXT, true },
						  { NAME },
						  { ADDRESS, true },
						  { PORT },
						  { ACTION },
						  { "detail", "Detail", CELL_TEXT, true },
						  { FRAME },
						  { 0 } };

const struct section section_layouts[SECTIONS] = {
	[SECTION_HOSTS] = { "hosts", "Hosts that data went to", host_columns, row_of_host },
	[SECTION_GATEWAY] = { "gateway", "Gateway", gateway_columns, row_of_gateway_row },
	[SECTION_DESTINATIONS] = { "destinations", "Destinations", destination_columns,
				   row_of_destination },
	[SECTION_SCANS] = { "scans", "Scans", scan_columns, row_of_scan },
	[SECTION_QUESTIONS] = { "dns_questions", "DNS questions", question_columns,
				row_of_observation },
	[SECTION_ANSWERS] = { "dns_answers", "DNS answers", answer_columns, row_of_observation },
	[SECTION_TLS] = { "tls", "TLS and QUIC", tls_columns, row_of_observation },
	[SECTION_HTTP] = { "http", "HTTP", http_columns, row_of_observation },
	[SECTION_CONSOLE] = { "console_events", "Console events, as the guest claims",
			      console_columns, row_of_observation },
	[SECTION_ROUTINE] = { "routine", "Routine noise", routine_columns, row_of_destination },
	[SECTION_TIMELINE] = { "timeline", "Timeline", timeline_columns, row_of_event },
};
