#include "agent/supervisor/control.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/process/message.h"
#include "core/text.h"

struct sockaddr_un control_address(int run_dir)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	TEXT_PUT(address.sun_path, "/proc/self/fd/%d/" RUN_LOCK_CONTROL, run_dir);
	return address;
}

int control_send(int socket, const json_t *message, int fd)
{
	scoped_free char *text = json_line(message);

	return message_send(socket, text, strlen(text), fd);
}

json_t *control_receive(int socket, int *fd)
{
	scoped_free char *text = mem_resize(NULL, (size_t)CONTROL_MESSAGE_MAX, 1);
	const ssize_t len = message_receive(socket, text, (size_t)CONTROL_MESSAGE_MAX, fd);
	json_t *message = len > 0 ? json_loadb(text, (size_t)len, 0, NULL) : NULL;

	if (!message && len >= 0)
		errno = len ? EBADMSG : ENODATA;
	return message;
}

static void close_client(struct control_client *client)
{
	loop_drop(client->control->loop, &client->fd);
	json_decref(client->waiting);
	client->waiting = NULL;
	client->kept = false;
	client->control = NULL;
}

static bool answer(const struct control_client *client, const json_t *reply, int fd,
		   const struct err *failure)
{
	scoped_json json_t *refusal = failure ? json_of_error(failure) : NULL;

	return control_send(client->fd, failure ? refusal : reply, fd) == 0;
}

static int keep_if_asked(struct control_client *client, const json_t *body, struct err *e)
{
	size_t kept = 0;

	if (client->kept || !json_get_flag(body, "keep"))
		return 0;
	for (size_t i = 0; i < CONTROL_CLIENTS_MAX; i++)
		kept += client->control->clients[i].kept;
	if (kept >= CONTROL_KEPT_MAX)
		return err_as(e, STATUS_LATER,
			      "the run has its %d consoles open already; close one",
			      CONTROL_KEPT_MAX);
	client->kept = true;
	return 0;
}

static void handle(struct control_client *client, json_t *body, int fd, bool resumed)
{
	scoped_json json_t *reply = json_build("{}");
	struct control_request request = { body, fd, reply, .reply_fd = -1, .resumed = resumed };
	struct err e;
	const bool failed = keep_if_asked(client, body, &e) < 0 ||
			    client->control->handler(client->control->context, &request, &e) < 0;
	json_t *earlier = client->waiting;

	client->waiting = request.answer_later ? json_incref(body) : NULL;
	client->idle_since = clock_steady();
	json_decref(earlier);
	if (!request.answer_later && !answer(client, reply, request.reply_fd, failed ? &e : NULL))
		close_client(client);
	io_close(&request.reply_fd);
}

static void on_request(void *context)
{
	struct control_client *client = context;
	scoped_fd int fd = -1;
	scoped_json json_t *body = control_receive(client->fd, &fd);

	if (body)
		handle(client, body, fd, false);
	else if (errno != EAGAIN)
		close_client(client);
}

void control_advance(struct control *control)
{
	for (size_t i = 0; i < CONTROL_CLIENTS_MAX; i++) {
		if (control->clients[i].waiting)
			handle(&control->clients[i], control->clients[i].waiting, -1, true);
	}
}

/* A free slot, if need be at an idle client's cost. NULL if none is idle. */
static struct control_client *make_room(struct control *control)
{
	struct control_client *idlest = NULL;

	for (size_t i = 0; i < CONTROL_CLIENTS_MAX; i++) {
		struct control_client *client = &control->clients[i];

		if (!client->control)
			return client;
		if (!client->waiting && !client->kept &&
		    (!idlest || client->idle_since < idlest->idle_since))
			idlest = client;
	}
	if (idlest)
		close_client(idlest);
	return idlest;
}

static void on_connection(void *context)
{
	struct control *control = context;
	scoped_fd int fd = accept4(control->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	struct control_client *client = fd < 0 ? NULL : make_room(control);

	if (!client)
		return;
	*client = (struct control_client){ .control = control,
					   .fd = io_take(&fd),
					   .idle_since = clock_steady(),
					   .watch = { on_request, client } };
	if (loop_add(control->loop, client->fd, &client->watch, ERR_IGNORED) < 0)
		close_client(client);
}

int control_open(struct control *control, const struct run_lock *lock, const struct loop *loop,
		 control_handler *handler, void *context, struct err *e)
{
	const struct sockaddr_un address = control_address(lock->dir);

	*control = (struct control){ .loop = loop, .handler = handler, .context = context };
	control->watch = (struct watch){ on_connection, control };
	control->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	unlinkat(lock->dir, RUN_LOCK_CONTROL, 0);
	if (control->listener < 0 ||
	    bind(control->listener, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(control->listener, CONTROL_CLIENTS_MAX) < 0)
		return err_set(e, errno, "cannot listen on %s/" RUN_LOCK_CONTROL, lock->path);
	return loop_add(loop, control->listener, &control->watch, e);
}

void control_finish(struct control *control, const json_t *reply, const struct err *failure)
{
	if (!control->loop)
		return;
	loop_drop(control->loop, &control->listener);
	for (size_t i = 0; i < CONTROL_CLIENTS_MAX; i++) {
		struct control_client *client = &control->clients[i];

		if (client->waiting)
			answer(client, reply, -1, failure);
		if (client->control)
			close_client(client);
	}
	control->loop = NULL;
}
