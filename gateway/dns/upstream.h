/* The upstream resolver, through c-ares. It is asked for a name as it stands: no search list. */
#pragma once

#include "core/io.h"
#include "core/loop.h"
#include "firewall/compile/compile_gateway.h"

struct upstream;

/* reply is NULL if none came. It may be called before upstream_ask returns. */
typedef void upstream_answered(void *context, const uint8_t *reply, size_t len);

/* With no servers it reads the host's resolv.conf. NULL on error. */
struct upstream *upstream_open(const struct loop *loop, const struct names *servers, struct err *e);

/* One that is under way is not asked twice. With may_repeat, an answer of the last second will do.
 */
void upstream_ask(struct upstream *upstream, const char *name, uint16_t type, bool may_repeat,
		  upstream_answered *answered, void *context);

/* Whether asking with may_repeat would send nothing. */
bool upstream_knows(const struct upstream *upstream, const char *name, uint16_t type);

/* Asks again, or gives up, where that is due. Call it a few times a second. */
void upstream_tick(struct upstream *upstream);
bool upstream_is_busy(const struct upstream *upstream);

/* Gives up on every question. */
void upstream_cancel(struct upstream *upstream);

/* For the supervisor: fills in the gateway's resolvers from servers, or with none, resolv.conf. */
must_check int upstream_find(const struct names *servers, struct gateway_identity *gateway,
			     struct err *e);
