/* A mutex that a real-time thread shares with ordinary ones. */
#pragma once

#include <pthread.h>

#include "core/err.h"

/* Whoever holds it runs at the priority of the most urgent thread that waits for it. */
must_check int priority_mutex_init(pthread_mutex_t *mutex, struct err *e);
