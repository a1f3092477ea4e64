#include "upload/s3/http_wire.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/mem.h"

static int send_all(int socket, const void *data, size_t len)
{
	for (size_t done = 0; done < len;) {
		const ssize_t n = TEMP_FAILURE_RETRY(
			send(socket, (const char *)data + done, len - done, MSG_NOSIGNAL));

		if (n < 0)
			return -1;
		done += (size_t)n;
	}
	return 0;
}

static int receive_all(int socket, void *data, size_t len)
{
	for (size_t done = 0; done < len;) {
		const ssize_t n =
			TEMP_FAILURE_RETRY(recv(socket, (char *)data + done, len - done, 0));

		if (n == 0)
			errno = ECONNRESET;
		if (n <= 0)
			return -1;
		done += (size_t)n;
	}
	return 0;
}

int wire_send(int socket, enum wire_kind kind, const void *payload, size_t len)
{
	const struct wire_frame frame = { kind, 0, (uint32_t)len };

	if (len > UINT32_MAX) {
		errno = EMSGSIZE;
		return -1;
	}
	return send_all(socket, &frame, sizeof(frame)) < 0 ? -1 : send_all(socket, payload, len);
}

void wire_queue(struct buffer *queue, enum wire_kind kind, uint32_t number, const void *payload,
		uint32_t len)
{
	const struct wire_frame frame = { kind, number, len };

	buffer_add(queue, &frame, sizeof(frame));
	if (len)
		buffer_add(queue, payload, len);
}

int wire_flush(int socket, struct buffer *queue)
{
	const int result = send_all(socket, queue->data, queue->len);

	buffer_clear(queue);
	return result;
}

int wire_receive(int socket, struct wire_frame *frame, struct buffer *payload, size_t limit)
{
	if (receive_all(socket, frame, sizeof(*frame)) < 0)
		return -1;
	if (frame->len > limit) {
		errno = EMSGSIZE;
		return -1;
	}
	if (payload->room <= frame->len) {
		payload->room = (size_t)frame->len + 1;
		payload->data = mem_resize(payload->data, payload->room, 1);
	}
	payload->len = frame->len;
	payload->data[payload->len] = '\0';
	return receive_all(socket, payload->data, payload->len);
}
