#include "provider/software/session/replies.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "base/cancellation.hpp"

namespace verbena::software {

Replies::Reply::Reply(Replies& replies, base::Descriptor its_socket, std::string its_text)
    : socket(std::move(its_socket)),
      text(std::move(its_text)),
      watch(replies.device_, [this, &replies](base::Reactor::Timer /*why*/) { replies.go_on(*this); }) {
  watch.watch_socket(socket, EPOLLOUT);
}

void Replies::send(base::Descriptor socket, std::string text) {
  constexpr std::size_t most_unfinished = 16;  // Their callers may never read.
  if (unfinished_.size() == most_unfinished) {
    unfinished_.pop_front();
  }
  go_on(unfinished_.emplace_back(*this, std::move(socket), std::move(text)));
}

void Replies::go_on(Reply& reply) noexcept {
  const ssize_t size = base::uncancelled(::send, reply.socket.get(), reply.text.data() + reply.sent,
                                         reply.text.size() - reply.sent, MSG_NOSIGNAL);
  reply.sent += size > 0 ? static_cast<std::size_t>(size) : 0;
  if (reply.sent == reply.text.size() || (size < 0 && errno != EAGAIN)) {
    unfinished_.remove_if([&](const Reply& one) { return &one == &reply; });
  }
}

}  // namespace verbena::software
