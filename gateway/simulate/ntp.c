#include "gateway/simulate/ntp.h"

#include <endian.h>

#include "core/clock.h"

#define SECONDS_BEFORE_1970 INT64_C(2208988800)
#define MODE_BITS 0x07
#define VERSION_BITS 0x38
#define MODE_PEER 1 /* as Windows asks */
#define MODE_CLIENT 3
#define STRATUM 2
#define PRECISION 0xec /* 2 to the -20 seconds */
#define POLL_AT 2
#define SOURCE_AT 12
#define REFERENCE_AT 16
#define ORIGIN_AT 24
#define RECEIVED_AT 32
#define SENT_AT 40

bool ntp_reply(struct cursor request, int64_t wall, uint8_t reply[NTP_SIZE])
{
	static const uint8_t source[] = { 192, 0, 2, 1 };
	const uint8_t first = (uint8_t)cursor_peek(request, 0, 1);
	const unsigned int mode = first & MODE_BITS;
	const uint64_t now = htobe64((uint64_t)(wall / SECOND + SECONDS_BEFORE_1970) << 32 |
				     ((uint64_t)(wall % SECOND) << 32) / SECOND);

	if (request.left < NTP_SIZE || (mode != MODE_CLIENT && mode != MODE_PEER))
		return false;
	memset(reply, 0, NTP_SIZE);
	/* Each of the two modes is answered by the next. */
	reply[0] = (uint8_t)((first & VERSION_BITS) | (mode + 1));
	reply[1] = STRATUM;
	reply[POLL_AT] = request.at[POLL_AT];
	reply[POLL_AT + 1] = PRECISION;
	memcpy(reply + SOURCE_AT, source, sizeof(source));
	memcpy(reply + REFERENCE_AT, &now, sizeof(now));
	memcpy(reply + ORIGIN_AT, request.at + SENT_AT, sizeof(now));
	memcpy(reply + RECEIVED_AT, &now, sizeof(now));
	memcpy(reply + SENT_AT, &now, sizeof(now));
	return true;
}
