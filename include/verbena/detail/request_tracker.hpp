#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <optional>
#include <string>
#include <utility>

#include "verbena/verbs/protection_domain.hpp"
#include "verbena/verbs/queue_pair.hpp"
#include "verbena/verbs/work_request.hpp"

namespace verbena::detail {

/// Not API. The application's requests on one work queue, from their post until they are handed back. Message
/// channels and Asio endpoints post under ids of their own, and keep the rest here. For one thread at a time.
///
/// Requests may finish in any order, since SoftiWARP reports a read after the sends and writes behind it.
/// `Extra` is whatever else the owner keeps for each.
template <typename Extra>
class RequestTracker {
 public:
  struct Request {
    /// Its name in an error, such as "read (request id 42)".
    [[nodiscard]] std::string describe() const {
      return std::string(to_string(opcode)) + (id != 0 ? " (request id " + std::to_string(id) + ")" : "");
    }

    std::uint64_t number = 0;  // Requests are numbered from 0, in the order of posting.
    std::uint64_t tag = 0;     // What the owner will find it by.
    std::uint64_t id = 0;      // The application's.
    Opcode opcode = Opcode::send;
    bool is_done = false;
    const std::byte* result_word = nullptr;  // See lend_result_word().
    std::uint64_t old_value = 0;             // What that word held when the request finished.
    Extra extra{};
  };

  [[nodiscard]] bool empty() const noexcept { return requests_.empty(); }
  [[nodiscard]] std::size_t size() const noexcept { return requests_.size(); }
  [[nodiscard]] std::uint64_t next_number() const noexcept { return next_number_; }
  /// Oldest first.
  [[nodiscard]] const std::deque<Request>& requests() const noexcept { return requests_; }

  /// Lists `request`, and has `post(entry)` set its tag and post it. That order is needed because listing may
  /// throw, and a posted request cannot be taken back. Unless `post` returns Errc::none, nothing is left.
  template <typename Post>
  Errc add(std::uint64_t id, Opcode opcode, Post post) {
    Request& entry = requests_.emplace_back(Request{.number = next_number_, .id = id, .opcode = opcode});
    Errc code = Errc::none;
    try {
      code = post(entry);
    } catch (...) {
      requests_.pop_back();
      throw;
    }
    if (code != Errc::none) {
      requests_.pop_back();
      return code;
    }
    ++next_number_;
    words_lent_ += entry.result_word != nullptr ? 1 : 0;
    return Errc::none;
  }

  /// For `post`: if `request` is an atomic with no place for its result, this gives it one. The owner keeps
  /// size() within the slots of the send queue, so there is a word for each request that can be under way.
  void lend_result_word(Request& entry, SendRequest& request, const QueuePair& queue_pair) {
    if ((request.opcode == Opcode::fetch_add || request.opcode == Opcode::compare_swap) &&
        request.local.slices().empty()) {
      const std::size_t capacity = queue_pair.limits().sends;
      words_ = words_ ? words_ : queue_pair.protection_domain().allocate(capacity * sizeof entry.old_value);
      const std::size_t offset = words_lent_ % capacity * sizeof entry.old_value;
      request.local = words_.slice(offset, sizeof entry.old_value);
      entry.result_word = words_.data() + offset;
    }
  }

  /// Null if no request has that tag.
  [[nodiscard]] Request* find(std::uint64_t tag) noexcept {
    const auto found = std::ranges::find(requests_, tag, &Request::tag);
    return found != requests_.end() ? &*found : nullptr;
  }

  static void finish(Request& request) noexcept {
    request.is_done = true;
    if (request.result_word != nullptr) {
      std::memcpy(&request.old_value, request.result_word, sizeof request.old_value);
    }
  }

  /// Takes the oldest request if it is done, so that they come back in the order of posting.
  std::optional<Request> take_finished() noexcept {
    if (requests_.empty() || !requests_.front().is_done) {
      return std::nullopt;
    }
    std::optional<Request> oldest = std::move(requests_.front());
    requests_.pop_front();
    return oldest;
  }
  /// Drops a request that nobody is to hear of.
  void forget(std::uint64_t tag) noexcept {
    requests_.erase(std::ranges::find(requests_, tag, &Request::tag));
  }
  /// Takes them all, done or not.
  std::deque<Request> take_all() { return std::exchange(requests_, {}); }

 private:
  std::deque<Request> requests_;
  std::uint64_t next_number_ = 0;
  std::uint64_t words_lent_ = 0;
  MemoryRegion words_;
};

}  // namespace verbena::detail
