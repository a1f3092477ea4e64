/* One DNS message. It is read as far as it makes sense, so padding or a cut hides no question. */
#pragma once

#include "decode/observer.h"

/* Answers count only from_network. */
void dns_decode(struct cursor message, bool from_network, const struct observer *observer);
