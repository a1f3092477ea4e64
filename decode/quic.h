/* The ClientHello in a client's Initial packets, of QUIC v1 (RFC 9001) and v2 (RFC 9369). */
#pragma once

#include "core/buffer.h"
#include "decode/observer.h"
#include "decode/reassembly.h"

struct quic_keys {
	uint32_t version; /* 0 for none yet */
	uint8_t key[16];
	uint8_t iv[12];
	uint8_t header[16];
};

/* A zeroed struct is ready. */
struct quic {
	struct quic_keys keys;
	struct reassembly reassembly;
	struct buffer handshake;
	bool done;
};

bool quic_is_initial(struct cursor datagram);
void quic_decode(struct quic *quic, struct cursor datagram, const struct observer *observer);

/* The same for one packet's frames, once they are decrypted. */
void quic_decode_frames(struct quic *quic, struct cursor frames, const struct observer *observer);

void quic_free(struct quic *quic);
