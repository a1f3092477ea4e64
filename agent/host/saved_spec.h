/*
 * run/NAME/order-ID: a run's settings, for a supervisor that systemd starts and may restart. It
 * exists for as long as that run is wanted.
 */
#pragma once

#include "agent/host/run_lock.h"
#include "core/config/spec.h"

/* Writes the file that spec->order names. */
must_check int orders_write(const struct spool *spool, const struct spec *spec, struct err *e);

/* Fills a fresh spec, and the spool's group. Returns 1, or 0 if the run is no longer wanted. */
must_check int orders_read(struct spool *spool, const char *name, const char *order,
			   struct spec *spec, struct err *e);

/* A supervisor that cannot arm leaves its error in the order, for whoever started it. */
void orders_refuse(const struct spool *spool, const struct spec *spec, const struct err *why);
bool orders_read_refusal(const struct spool *spool, const struct spec *spec, struct err *why);

void orders_remove(const struct spool *spool, const struct spec *spec);

/* Removes a claimed guest's orders: all of them, or only those from before this boot. */
void orders_cancel(const struct claim *claim, bool all);
