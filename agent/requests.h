/* What a live run does for each control request. */
#pragma once

#include "agent/control.h"

/* The context is the struct run. */
control_handler requests_handle;
