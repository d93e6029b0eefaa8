#pragma once

#include <optional>

#include "sockets/receive_window.hpp"
#include "sockets/send_window.hpp"

namespace verbena::sockets {

/// All that the peer's messages can change. It does no I/O, and checks every message before it believes it.
class Protocol {
 public:
  Protocol(Area small_ring, std::uint16_t credits) noexcept : incoming(small_ring, credits) {}

  /// Comes before any message.
  void start(const Greeting& peer, SlotTable& table, bool receiver_waits) noexcept {
    peer_ = peer;
    outgoing.emplace(peer, table, receiver_waits);
  }

  [[nodiscard]] Violation on_message(Message message) noexcept {
    if (peer_closed_) [[unlikely]] {
      return "it sent a message after its last";
    }
    switch (message.operation()) {
      [[likely]] case Operation::data:
        return incoming.on_data(message.value());  // rdma-core may still send some after its shutdown.
      case Operation::grant:
        flow.awaits_grant = false;
        return outgoing->on_grant(message.value());
      case Operation::mapping:
        return takes_mappings ? incoming.on_mapping() : not_agreed;
      case Operation::control:
        return on_control(message.value());
    }
    return not_agreed;
  }

  [[nodiscard]] const Greeting& peer() const noexcept { return peer_; }
  /// Whether the peer has ended its stream in good order.
  [[nodiscard]] bool peer_finished() const noexcept { return peer_finished_; }
  /// Whether it reads no more. Its data may still be coming.
  [[nodiscard]] bool peer_closing() const noexcept { return peer_closing_; }
  /// Whether it has sent its last message, too.
  [[nodiscard]] bool peer_closed() const noexcept { return peer_closed_; }
  /// Whether it has told that data crossed its close.
  [[nodiscard]] bool peer_missed_data() const noexcept { return peer_missed_data_; }

  /// Control::blocked and Control::wake cost no credit, so each is sent once until it has been answered.
  struct Flow {
    bool sent_blocked = false;
    bool peer_blocked = false;
    bool awaits_grant = false;  // Control::wake has asked for one.
  };

  Flow flow;
  bool takes_mappings = false;
  ReceiveWindow incoming;
  std::optional<SendWindow> outgoing;

 private:
  static constexpr Violation not_agreed = "it sent a message of a kind that is unknown, or was not agreed";

  Violation on_control(std::uint32_t value) noexcept {
    const auto count = static_cast<std::uint16_t>(value);
    switch (Control{value == count ? value : value - count}) {
      case Control::closing:
        if (peer_.extended) {
          peer_closing_ = true;
          peer_missed_data_ = count != outgoing->sent();
          outgoing->close();
        }
        return nullptr;
      case Control::disconnect:
        peer_closing_ = peer_closed_ = true;
        [[fallthrough]];
      case Control::shutdown:
        peer_finished_ = true;
        return nullptr;
      case Control::blocked:
        flow.peer_blocked = true;
        return nullptr;
      case Control::wake:
        flow.sent_blocked = false;
        return nullptr;
      case Control::release:
        return peer_.extended ? incoming.on_release() : nullptr;
    }
    return nullptr;  // The protocol has others ignored, among them an old form of keepalive.
  }

  Greeting peer_;
  bool peer_finished_ = false;
  bool peer_closing_ = false;
  bool peer_closed_ = false;
  bool peer_missed_data_ = false;
};

}  // namespace verbena::sockets
