/* The guest's resolver, over UDP and TCP. It decides before it asks. */
#pragma once

#include "gateway/shared/gateway_state.h"

struct dns_server;

/* The sockets stay the caller's. NULL on error. */
struct dns_server *dns_server_open(struct gateway_state *state, int udp, int tcp, struct err *e);

/* Hangs up on quiet clients. Returns whether any client is left. */
bool dns_server_tick(struct dns_server *server);
