/*
 * What a guest sent to the simulation, as sent/SHA256. The gateway can make no file, so it appends
 * each item to a queue: its length as a uint64_t, and then its bytes. The queue is split once
 * nobody writes it, and the hashes are made here, so the gateway chooses no part of a path.
 */
#pragma once

#include "evidence/bundle.h"

#define SENT_FILES_MAX 1000

/* Splits the bundle's queue, if it has one, and removes it. After an error it is still whole. */
must_check int sent_files_split(struct bundle *bundle, struct err *e);
