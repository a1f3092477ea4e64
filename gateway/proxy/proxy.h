/* The guest's HTTP proxy: requests, CONNECT and connections that were caught, to listed names. */
#pragma once

#include "gateway/shared/gateway_state.h"

struct proxy;

/* The listeners stay the caller's. The second is -1 unless it is transparent. NULL on error. */
struct proxy *proxy_open(struct gateway_state *state, int listener, int caught_listener,
			 struct err *e);

/* Ends the connections whose time is up. Returns whether any is left. */
bool proxy_tick(struct proxy *proxy);

/* Ends what the gateway's new policy would not have let begin. */
void proxy_review(struct proxy *proxy);

/* Takes over the next bundle's log. What is under way ends in the old one and goes on in this. */
void proxy_switch_log(struct proxy *proxy, int fd);

/* Writes the last line of everything that is under way. Only exiting may follow. */
void proxy_finish(struct proxy *proxy);
