#include "capture/host/serial_source.h"

#include <errno.h>
#include <fcntl.h>
#include <libmnl/libmnl.h>
#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <termios.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/text.h"

static enum source_kind kind_of(mode_t mode)
{
	if (S_ISSOCK(mode))
		return SOURCE_SOCKET;
	if (S_ISCHR(mode))
		return SOURCE_PTY;
	if (S_ISFIFO(mode))
		return SOURCE_FIFO;
	return S_ISREG(mode) ? SOURCE_FILE : SOURCE_NONE;
}

int source_find(const char *path, struct source *source, struct err *e)
{
	struct stat name;
	struct stat st;

	source->linked = lstat(path, &name) == 0 && S_ISLNK(name.st_mode);
	scoped_fd int handle = open(path, O_PATH | O_CLOEXEC);

	if (handle < 0 || fstat(handle, &st) < 0)
		return err_set(e, errno, "cannot open it");
	*source = (struct source){ kind_of(st.st_mode), st.st_dev, st.st_ino, 0, source->linked };
	if (source->kind == SOURCE_NONE)
		return err_usage(e,
				 "it is not a socket, pty, FIFO or plain file; give one of those");
	/* Inode numbers are reused at once, so these two are told apart by when they were made. */
	if (source->kind == SOURCE_SOCKET)
		source->born = clock_of(st.st_mtim);
	else if (source->kind == SOURCE_PTY)
		source->born = clock_of(source->linked ? name.st_mtim : st.st_ctim);
	return io_take(&handle);
}

static int connect_socket(const char *path, struct err *e)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	scoped_fd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	TEXT_PUT(address.sun_path, "%s", path);
	if (fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof(address)) < 0)
		return err_set(e, errno, "cannot connect");
	return io_take(&fd);
}

static int make_raw(int fd, struct err *e)
{
	struct termios mode;

	if (tcgetattr(fd, &mode) < 0)
		return err_usage(
			e, "it is a device but not a terminal; give a socket, pty, FIFO or file");
	/* Echo would feed the guest its own output, and line mode would alter it. */
	cfmakeraw(&mode);
	return tcsetattr(fd, TCSANOW, &mode) < 0 ? err_set(e, errno, "cannot make it raw") : 0;
}

int source_open(int handle, const struct source *source, struct err *e)
{
	char path[32];

	/* This reaches the very thing that was found, and always fits a socket address. */
	TEXT_PUT(path, "/proc/self/fd/%d", handle);
	if (source->kind == SOURCE_SOCKET)
		return connect_socket(path, e);
	/* A FIFO is held for writing too, so that it outlives its writers. */
	scoped_fd int fd = open(path, (source->kind == SOURCE_FILE ? O_RDONLY : O_RDWR) |
					      O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	if (fd < 0)
		return err_set(e, errno, "cannot open it");
	return source->kind == SOURCE_PTY && make_raw(fd, e) < 0 ? -1 : io_take(&fd);
}

bool source_same(const struct source *a, const struct source *b)
{
	return a->kind == b->kind && a->device == b->device && a->inode == b->inode &&
	       a->born == b->born;
}

const char *source_kind_name(enum source_kind kind)
{
	static const char *const names[] = { [SOURCE_SOCKET] = "socket",
					     [SOURCE_PTY] = "pty",
					     [SOURCE_FIFO] = "fifo",
					     [SOURCE_FILE] = "file" };

	return names[kind];
}

static int on_attribute(const struct nlattr *attribute, void *queued)
{
	/* The far end has no inode until the server accepts it. */
	if (mnl_attr_get_type(attribute) == UNIX_DIAG_PEER &&
	    mnl_attr_validate(attribute, MNL_TYPE_U32) == 0)
		*(bool *)queued = mnl_attr_get_u32(attribute) == 0;
	return MNL_CB_OK;
}

static int on_answer(const struct nlmsghdr *header, void *queued)
{
	return mnl_attr_parse(header, sizeof(struct unix_diag_msg), on_attribute, queued);
}

static void ask_kernel(struct unix_diag_req request, uint16_t flags, mnl_cb_t on_reply,
		       void *context)
{
	_Alignas(struct nlmsghdr) char buffer[8192];
	struct nlmsghdr *header = mnl_nlmsg_put_header(buffer);
	struct mnl_socket *diag = mnl_socket_open2(NETLINK_SOCK_DIAG, SOCK_CLOEXEC);

	if (!diag)
		return;
	header->nlmsg_type = SOCK_DIAG_BY_FAMILY;
	header->nlmsg_flags = NLM_F_REQUEST | flags;
	request.sdiag_family = AF_UNIX;
	request.udiag_cookie[0] = request.udiag_cookie[1] = INET_DIAG_NOCOOKIE;
	*(struct unix_diag_req *)mnl_nlmsg_put_extra_header(header, sizeof(request)) = request;
	for (bool more = mnl_socket_sendto(diag, header, header->nlmsg_len) > 0; more;) {
		const ssize_t len = mnl_socket_recvfrom(diag, buffer, sizeof(buffer));

		more = len > 0 &&
		       mnl_cb_run(buffer, (size_t)len, 0, 0, on_reply, context) == MNL_CB_OK &&
		       flags;
	}
	mnl_socket_close(diag);
}

bool source_is_queued(int socket)
{
	struct stat st;
	bool queued = false;

	if (fstat(socket, &st) == 0)
		ask_kernel((struct unix_diag_req){ .udiag_ino = (uint32_t)st.st_ino,
						   .udiag_show = UDIAG_SHOW_PEER },
			   0, on_answer, &queued);
	return queued;
}

struct clients {
	const struct source *source;
	bool found;
};

static int on_client_attribute(const struct nlattr *attribute, void *context)
{
	struct clients *clients = context;
	const struct unix_diag_vfs *file = mnl_attr_get_payload(attribute);
	const dev_t device = clients->source->device;

	/* The device comes in the kernel's own encoding. */
	if (mnl_attr_get_type(attribute) == UNIX_DIAG_VFS &&
	    mnl_attr_get_payload_len(attribute) == sizeof(*file))
		clients->found |= file->udiag_vfs_ino == (uint32_t)clients->source->inode &&
				  file->udiag_vfs_dev == (major(device) << 20 | minor(device));
	return MNL_CB_OK;
}

static int on_client(const struct nlmsghdr *header, void *clients)
{
	const struct unix_diag_msg *socket = mnl_nlmsg_get_payload(header);

	return socket->udiag_ino
		       ? mnl_attr_parse(header, sizeof(*socket), on_client_attribute, clients)
		       : MNL_CB_OK;
}

bool source_is_serving(const struct source *source)
{
	struct clients clients = { .source = source };

	ask_kernel((struct unix_diag_req){ .udiag_states = 1 << TCP_ESTABLISHED,
					   .udiag_show = UDIAG_SHOW_VFS },
		   NLM_F_DUMP, on_client, &clients);
	return clients.found;
}
