#pragma once

#include <sys/epoll.h>
#include <sys/socket.h>

// The calls that make and set up sockets, and those of epoll, straight to the kernel. A preload such as
// librspreload takes over the C library's, and would answer ours with the very rsockets that we carry out.
//
// Sending, receiving and poll() stay with the C library. A preload passes those on for a descriptor that it
// did not make, and a sanitizer checks their buffers.

namespace verbena::kernel {

int socket(int domain, int type, int protocol) noexcept;
int socketpair(int domain, int type, int protocol, int* ends) noexcept;
int bind(int socket, const sockaddr* address, socklen_t size) noexcept;
int listen(int socket, int backlog) noexcept;
int accept4(int socket, sockaddr* address, socklen_t* size, int flags) noexcept;
int connect(int socket, const sockaddr* address, socklen_t size) noexcept;
int shutdown(int socket, int how) noexcept;
int getsockname(int socket, sockaddr* address, socklen_t* size) noexcept;
int getpeername(int socket, sockaddr* address, socklen_t* size) noexcept;
int getsockopt(int socket, int level, int name, void* value, socklen_t* size) noexcept;
int setsockopt(int socket, int level, int name, const void* value, socklen_t size) noexcept;

int epoll_create1(int flags) noexcept;
int epoll_ctl(int epoll, int change, int descriptor, epoll_event* event) noexcept;
int epoll_wait(int epoll, epoll_event* events, int room, int milliseconds) noexcept;

}  // namespace verbena::kernel
