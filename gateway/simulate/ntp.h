/* The simulation's time server. It tells the host's time, so that certificates hold in the guest.
 */
#pragma once

#include "core/cursor.h"

#define NTP_SIZE 48

/* False unless the request is a client's. */
bool ntp_reply(struct cursor request, int64_t wall, uint8_t reply[NTP_SIZE]);
