#pragma once

#include <cstring>

#include "provider/internals.hpp"
#include "provider/software/queue_pair/queue_pair.hpp"
#include "provider/software/session/switchboard.hpp"
#include "provider/software/shm/shm_link.hpp"
#include "provider/software/software.hpp"
#include "support/verbs/verbs_test.hpp"

namespace verbena::test {

/// A software queue pair that no connection manager has seen, behind the public handles.
struct LoneEnd {
  using Internals = detail::Internals;
  using OnLoss = software::QueuePair::OnLoss;

  static constexpr std::uint32_t slots = 64;

  explicit LoneEnd(std::shared_ptr<provider::Device> its_device = software::device(),
                   software::Service its_service = {})
      : device(Internals::wrap<Device>(std::move(its_device))), service(std::move(its_service)) {
    core->open();
    core->start({.capabilities = software::shm::capabilities, .initiator_depth = 4});
  }

  void attach(std::shared_ptr<software::shm::Line> line, OnLoss on_loss) const {
    core->attach([&](software::LinkHost& host) { return software::shm::make_link(std::move(line), host); },
                 {.peer_name = "its peer",
                  .on_loss = on_loss,
                  .handler = [reports = events](const provider::Event& event) {
                    if (event.type == EventType::disconnected) {
                      reports->raise();
                    }
                  }});
  }
  void attach_to_itself() const {
    attach(software::shm::make_loopback_line(software::DeviceCore::of(software::device()).reactor()),
           OnLoss::flush);
  }
  Errc close() const {
    core->stop();
    return core->wait_for_links();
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

  Device device;
  software::Service service;
  ProtectionDomain domain{device};
  CompletionQueue sends{device, {}};
  CompletionQueue receives{device, {}};
  std::vector<std::byte> bytes = std::vector<std::byte>(8 * std::size_t{slots});
  MemoryRegion memory = domain.register_memory(bytes, {.access = Access::all});
  std::shared_ptr<base::Signal> events = std::make_shared<base::Signal>();
  std::shared_ptr<software::QueuePair> core = std::make_shared<software::QueuePair>(
      1,
      provider::QueuePairSetup{.domain = Internals::unwrap(domain),
                               .send_completions = Internals::unwrap(sends),
                               .receive_completions = Internals::unwrap(receives),
                               .limits = {.sends = slots,
                                          .receives = slots,
                                          .send_elements = 1,
                                          .read_elements = 1,
                                          .receive_elements = 1,
                                          .inline_bytes = 8}},
      service);
  QueuePair queue = Internals::wrap<QueuePair>(std::shared_ptr<provider::QueuePair>(core));
};

/// The two ends of a fresh line, the maker's first.
inline std::array<std::shared_ptr<software::shm::Line>, 2> make_line() {
  struct Exchange {
    std::shared_ptr<software::shm::Line> offered;
    software::Switchboard switchboard{software::DeviceCore::of(software::device()),
                                      [this](software::Session&, software::Session::Delivery delivery) {
                                        offered = std::move(delivery.line);
                                      }};
  };
  auto& exchange = base::per_process<Exchange>();
  const auto lock = exchange.switchboard.device().lock();
  software::Session& session = exchange.switchboard.call_self();
  std::shared_ptr<software::shm::Line> made = session.make_line();
  session.send(software::message::LinkOffer{.line = session.number_for_offer(*made)});
  exchange.switchboard.call_self();
  return {std::move(made), std::move(exchange.offered)};
}

/// Gives each a link to the other.
inline void join(const LoneEnd& one, const LoneEnd& other,
                 LoneEnd::OnLoss on_loss = LoneEnd::OnLoss::stay_ready) {
  auto [client, server] = make_line();
  one.attach(std::move(client), on_loss);
  other.attach(std::move(server), on_loss);
}

}  // namespace verbena::test
