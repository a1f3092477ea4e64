/* Expiring bundles and exports in the state folder: by age, and then to meet the budget. */
#pragma once

#include "evidence/sweep.h"

must_check int expire_items(struct sweep *sweep, struct err *e);
