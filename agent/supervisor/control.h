/*
 * The supervisor's control socket, which only root can reach. A request is one JSON message with
 * an "op", and a reply one JSON message, with "error" and "status" if it failed. Anything large
 * travels as a descriptor beside the message.
 *
 * When all slots are taken, a new client gets that of the one which has been idle longest. A client
 * that waits for an answer is not idle, nor is one that has sent a request with "keep": true. So a
 * live run may close a connection, but never between reading a request and answering it.
 */
#pragma once

#include <jansson.h>
#include <sys/un.h>

#include "agent/host/run_lock.h"
#include "core/loop.h"
#include "evidence/gaps.h"

#define CONTROL_MESSAGE_MAX (128 * 1024)
#define CONTROL_CLIENTS_MAX 128
#define CONTROL_KEPT_MAX 64 /* enough for every viewer of every console */

/*
 * How a run ended: its last bundle, and the worst of all its bundles. The caller frees path, which
 * is NULL for a guest that was started only to be backed up.
 */
struct outcome {
	char *path;
	enum completeness completeness;
};

struct control_request {
	json_t *body; /* a handler that answers later may keep notes in it */
	int fd;       /* or -1 */
	json_t *reply;
	int reply_fd; /* closed once sent */
	/* A handler that sets this is called again, with resumed, by each control_advance. */
	bool answer_later;
	bool resumed; /* and has no fd any more */
};

typedef int control_handler(void *context, struct control_request *request, struct err *e);

struct control_client {
	struct control *control; /* NULL for a free slot */
	int fd;
	json_t *waiting; /* the request that is still to be answered, or NULL */
	bool kept;
	int64_t idle_since; /* steady */
	struct watch watch;
};

struct control {
	const struct loop *loop; /* NULL while closed */
	int listener;
	struct watch watch;
	control_handler *handler;
	void *context;
	struct control_client clients[CONTROL_CLIENTS_MAX];
};

must_check int control_open(struct control *control, const struct run_lock *lock,
			    const struct loop *loop, control_handler *handler, void *context,
			    struct err *e);

/* Call on every turn of the loop. */
void control_advance(struct control *control);

/* Sends the reply, or else the error, to all who are waiting, and closes everything. */
void control_finish(struct control *control, const json_t *reply, const struct err *failure);

/* The socket's address by way of its open folder, which fits however long the path is. */
struct sockaddr_un control_address(int run_dir);

/* Returns -1 with errno set. */
must_check int control_send(int socket, const json_t *message, int fd);

/*
 * NULL with errno set. If the peer has closed, that is ECONNRESET where it left a message of ours
 * unread, and otherwise ENODATA.
 */
json_t *control_receive(int socket, int *fd);
