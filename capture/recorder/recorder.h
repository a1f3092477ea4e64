/* The recorder: the one process that touches a guest's bytes while it runs. */
#pragma once

#include "core/process/confine.h"

/* Records until COMMAND_FINISH, or until the supervisor is gone. Either way it drains first. */
extern const struct confined_program recorder_program;
