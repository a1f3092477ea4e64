/* What a live run does for each control request. */
#pragma once

#include "agent/supervisor/control.h"

/* The context is the struct run. */
control_handler requests_handle;
