/* Adding to the tables, and setting aside what the ignore list explains. */
#pragma once

#include "report/findings/tables.h"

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
