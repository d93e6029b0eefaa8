#pragma once

#include <sys/socket.h>

#include <cstring>

#include "provider/internals.hpp"
#include "provider/software/queue_pair/queue_pair.hpp"
#include "provider/software/shm/shm_link.hpp"
#include "provider/software/software.hpp"
#include "support/verbs/verbs_test.hpp"

namespace verbena::test {

/// A software queue pair that no connection manager has seen, behind the public handles.
struct LoneEnd {
  using Internals = detail::Internals;
  using OnLoss = software::QueuePair::OnLoss;

  static constexpr std::uint32_t slots = 64;

  LoneEnd() { core->start({.capabilities = software::shm::capabilities, .initiator_depth = 4}); }

  void attach(software::shm::Setup setup, OnLoss on_loss) const {
    core->attach([&](software::LinkHost& host) { return software::shm::make_link(std::move(setup), host); },
                 {.peer_name = "its peer",
                  .on_loss = on_loss,
                  .handler = [reports = events](const provider::Event& event) {
                    if (event.type == EventType::disconnected) {
                      reports->raise();
                    }
                  }});
  }
  /// Waits until it has lost its link.
  [[nodiscard]] bool loses_link() const {
    return is_readable(events->descriptor(), patience) && events->clear();
  }

  [[nodiscard]] Slice word(std::size_t index) const { return memory.slice(8 * index, 8); }
  void send_word(std::uint64_t value) const {
    queue.post_send(send_inline(std::as_bytes(std::span(&value, 1))).with_id(value).signaled())
        .throw_if_failed();
  }
  void receive_word(std::size_t index) const {
    queue.post_receive(receive(word(index)).with_id(index)).throw_if_failed();
  }

  Device device = Internals::wrap<Device>(software::device());
  ProtectionDomain domain{device};
  CompletionQueue sends{device, {}};
  CompletionQueue receives{device, {}};
  std::vector<std::byte> bytes = std::vector<std::byte>(8 * std::size_t{slots});
  MemoryRegion memory = domain.register_memory(bytes, {.access = Access::all});
  std::shared_ptr<base::Signal> events = std::make_shared<base::Signal>();
  std::shared_ptr<software::QueuePair> core =
      software::QueuePair::create({.domain = Internals::unwrap(domain),
                                   .send_completions = Internals::unwrap(sends),
                                   .receive_completions = Internals::unwrap(receives),
                                   .limits = {.sends = slots,
                                              .receives = slots,
                                              .send_elements = 1,
                                              .read_elements = 1,
                                              .receive_elements = 1,
                                              .inline_bytes = 8}},
                                  1);
  QueuePair queue = Internals::wrap<QueuePair>(std::shared_ptr<provider::QueuePair>(core));
};

/// What a handshake would leave for its client and its server.
inline std::array<software::shm::Setup, 2> link_setups() {
  std::array<int, 2> sockets{};
  base::check_call(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, sockets.data()),
                   "pair sockets");
  base::Descriptor first = base::Descriptor::try_open([&] { return sockets[0]; });
  base::Descriptor second = base::Descriptor::try_open([&] { return sockets[1]; });
  const auto segment = software::shm::map_segment(software::shm::create_segment());
  return {{{.socket = std::move(first), .segment = segment, .role = software::Role::client},
           {.socket = std::move(second), .segment = segment, .role = software::Role::server}}};
}

/// Gives each a link to the other.
inline void join(const LoneEnd& one, const LoneEnd& other,
                 LoneEnd::OnLoss on_loss = LoneEnd::OnLoss::stay_ready) {
  auto [client, server] = link_setups();
  one.attach(std::move(client), on_loss);
  other.attach(std::move(server), on_loss);
}

}  // namespace verbena::test
