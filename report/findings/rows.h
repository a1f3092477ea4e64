/* One finding as a flat JSON object. docs/report.schema.json describes them. */
#pragma once

#include "report/findings/findings.h"

json_t *row_of_destination(const struct dossier *dossier, const void *destination);
json_t *row_of_sighting(const struct dossier *dossier, const void *sighting);
json_t *row_of_passage(const struct dossier *dossier, const void *passage);
json_t *row_of_event(const struct dossier *dossier, const void *event);

struct protocol_text {
	char text[24];
};

/* "tcp", "icmp", "arp", "ip-47", "ether-88b5". */
struct protocol_text row_protocol(const struct spot *place);
