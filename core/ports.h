/* The well-known ports that more than one part of the program treats apart. */
#pragma once

#define PORT_DNS 53
#define PORT_DHCP_SERVER 67
#define PORT_DHCP_CLIENT 68
#define PORT_HTTP 80
#define PORT_NTP 123
#define PORT_HTTPS 443
#define PORT_DHCP6_SERVER 547
#define PORT_PROXY 3128 /* the gateway's */
#define PORT_MDNS 5353
#define PORT_LLMNR 5355
