/* All that a gateway is told about its run, as an anonymous file, since it can open none. */
#pragma once

#include "firewall/compile/compile_gateway.h"
#include "gateway/shared/protocol.h"

/* Returns the file, or -1 with errno set. */
int gateway_config_write(const struct policy_source *source, const struct prefixes *host,
			 const struct gateway_config *config,
			 const struct gateway_identity *identity);

/* Free policy and config either way. */
must_check int gateway_config_read(int fd, struct policy *policy, struct gateway_config *config,
				   struct err *e);
void gateway_config_free(struct gateway_config *config);

/* The same two for a change of the host's addresses, which leaves the rest of a policy as it is. */
must_check int gateway_config_write_host(const struct prefixes *host);
must_check int gateway_config_read_host(int fd, struct policy *policy, struct err *e);
