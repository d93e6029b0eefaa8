#include "base/kernel.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/sanitizers.hpp"

// ThreadSanitizer learns from the C library's calls which descriptors exist, and how they order threads. So a
// library that is built with it keeps to those.
#ifdef VERBENA_THREAD_SANITIZER
#define VERBENA_SYSTEM_CALL(name, ...) ::name(__VA_ARGS__)
#else
#define VERBENA_SYSTEM_CALL(name, ...) static_cast<int>(::syscall(SYS_##name, __VA_ARGS__))
#endif

namespace verbena::kernel {

int socket(int domain, int type, int protocol) noexcept {
  return VERBENA_SYSTEM_CALL(socket, domain, type, protocol);
}

int socketpair(int domain, int type, int protocol, int* ends) noexcept {
  return VERBENA_SYSTEM_CALL(socketpair, domain, type, protocol, ends);
}

int bind(int socket, const sockaddr* address, socklen_t size) noexcept {
  return VERBENA_SYSTEM_CALL(bind, socket, address, size);
}

int listen(int socket, int backlog) noexcept { return VERBENA_SYSTEM_CALL(listen, socket, backlog); }

int accept4(int socket, sockaddr* address, socklen_t* size, int flags) noexcept {
  return VERBENA_SYSTEM_CALL(accept4, socket, address, size, flags);
}

int connect(int socket, const sockaddr* address, socklen_t size) noexcept {
  return VERBENA_SYSTEM_CALL(connect, socket, address, size);
}

int shutdown(int socket, int how) noexcept { return VERBENA_SYSTEM_CALL(shutdown, socket, how); }

int getsockname(int socket, sockaddr* address, socklen_t* size) noexcept {
  return VERBENA_SYSTEM_CALL(getsockname, socket, address, size);
}

int getpeername(int socket, sockaddr* address, socklen_t* size) noexcept {
  return VERBENA_SYSTEM_CALL(getpeername, socket, address, size);
}

int getsockopt(int socket, int level, int name, void* value, socklen_t* size) noexcept {
  return VERBENA_SYSTEM_CALL(getsockopt, socket, level, name, value, size);
}

int setsockopt(int socket, int level, int name, const void* value, socklen_t size) noexcept {
  return VERBENA_SYSTEM_CALL(setsockopt, socket, level, name, value, size);
}

int epoll_create1(int flags) noexcept { return VERBENA_SYSTEM_CALL(epoll_create1, flags); }

int epoll_ctl(int epoll, int change, int descriptor, epoll_event* event) noexcept {
  return VERBENA_SYSTEM_CALL(epoll_ctl, epoll, change, descriptor, event);
}

// Newer architectures have only epoll_pwait(). Valgrind looks at the mask's size even if there is no mask.
int epoll_wait(int epoll, epoll_event* events, int room, int milliseconds) noexcept {
#ifdef VERBENA_THREAD_SANITIZER
  return ::epoll_pwait(epoll, events, room, milliseconds, nullptr);
#else
  return VERBENA_SYSTEM_CALL(epoll_pwait, epoll, events, room, milliseconds, nullptr, std::size_t{0});
#endif
}

}  // namespace verbena::kernel
