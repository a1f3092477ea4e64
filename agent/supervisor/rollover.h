/* Sealing a long run's bundle and going on in the next, between one frame and another. */
#pragma once

#include "agent/supervisor/run.h"

/*
 * Call on every turn of the loop. Asks for a cut when one is due, opens the next bundle once the
 * recorder has closed its files, and seals the old one once the gateway has left its log.
 */
void rollover_advance(struct run *run);

/*
 * The request { labels, reset_caps }, for a rollover now. Requests take turns, each with a cut of
 * its own. The reply comes after the seal: { path, completeness, next }.
 */
must_check int rollover_serve(struct run *run, struct control_request *request, struct err *e);
