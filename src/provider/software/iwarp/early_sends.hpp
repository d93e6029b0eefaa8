#pragma once

#include <cstddef>
#include <deque>
#include <vector>

#include "provider/software/queue_pair/engine.hpp"

namespace verbena::software::iwarp {

/// Messages that came before their receives. Plain iWARP has no credits, and leaving them in the socket would
/// hold up the read responses behind them and hide the peer's death.
class EarlySends {
 public:
  /// Of payload and bookkeeping, for one connection.
  static constexpr std::size_t max_bytes = std::size_t{4} << 20U;

  struct Message {
    std::vector<std::byte> data{};
    Arrival arrival{};
    bool is_whole = false;
  };

  [[nodiscard]] bool is_empty() const noexcept { return messages_.empty(); }

  /// Makes room for the next segment, which may begin a message. Returns false if that would pass the cap.
  bool grow(std::size_t size) {
    const bool begins = messages_.empty() || messages_.back().is_whole;
    const std::size_t cost = size + (begins ? sizeof(Message) : 0);
    if (cost > max_bytes - used_) {
      return false;
    }
    Message& message = begins ? messages_.emplace_back() : messages_.back();
    message.data.resize(message.data.size() + size);
    used_ += cost;
    return true;
  }
  [[nodiscard]] Message& newest() noexcept { return messages_.back(); }

  /// Null unless the oldest message has arrived whole.
  [[nodiscard]] const Message* deliverable() const noexcept {
    return !messages_.empty() && messages_.front().is_whole ? &messages_.front() : nullptr;
  }
  void drop_oldest() noexcept {
    used_ -= messages_.front().data.size() + sizeof(Message);
    messages_.pop_front();
  }

 private:
  std::deque<Message> messages_;
  std::size_t used_ = 0;
};

}  // namespace verbena::software::iwarp
