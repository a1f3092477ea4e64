/* The fixed part of a DHCP message (RFC 2131), as offsets from its start and their values. */
#pragma once

/* In the first byte. */
#define BOOTP_REQUEST 1
#define BOOTP_REPLY 2

#define BOOTP_YOUR_ADDRESS_AT 16
#define BOOTP_CLIENT_MAC_AT 28

/* The options follow it. */
#define BOOTP_COOKIE_AT 236
#define BOOTP_COOKIE 0x63825363
