#pragma once

#include <list>
#include <string>

#include "provider/software/session/watch.hpp"

namespace verbena::software {

/// Sends callers a text and hangs up, without ever waiting for one. It needs the device's lock.
class Replies {
 public:
  explicit Replies(DeviceCore& device) noexcept : device_(device) {}

  void send(base::Descriptor socket, std::string text);

 private:
  struct Reply {
    Reply(Replies& replies, base::Descriptor its_socket, std::string its_text);

    base::Descriptor socket;
    std::string text;
    std::size_t sent = 0;
    Watch watch;
  };

  void go_on(Reply& reply) noexcept;

  DeviceCore& device_;
  std::list<Reply> unfinished_;  // Oldest first.
};

}  // namespace verbena::software
