#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <vector>

#include "verbena/rpc/client.hpp"

namespace verbena::rpc {

/// A client's calls that are under way. Each is in one of four lists, and moves between them without an
/// allocation. An id is the call's place with a serial number above it, so a late reply matches nothing.
class CallTable {
 public:
  static constexpr std::uint32_t most_calls = 1U << 16U;

  enum class Stage : std::uint8_t { free, unsent, sent, settled };

  struct Call {
    std::uint64_t id = 0;
    Stage stage = Stage::free;
    bool was_sent = false;
    RpcStatus status = RpcStatus::replied;  ///< Once it is settled.
    Deadline deadline{};
    std::vector<std::byte> message{};  ///< Until it is sent.
    RpcClient::Callback callback{};
  };

  explicit CallTable(std::uint32_t capacity) noexcept : capacity_(capacity) {}

  [[nodiscard]] bool is_full() const noexcept { return free_.empty() && places_.size() == capacity_; }
  [[nodiscard]] std::size_t settled_count() const noexcept { return settled_.size(); }
  /// A free call with a new id. It stays free until it is moved. The table must not be full.
  Call& prepare();
  /// The call with `id`, if it is unsent or sent.
  [[nodiscard]] Call* find(std::uint64_t id) noexcept;
  /// The call that has been at `stage` longest, if any.
  [[nodiscard]] Call* first(Stage stage) noexcept;

  void move(Call& call, Stage stage) noexcept;
  /// Decides how `call` ends.
  void settle(Call& call, RpcStatus status) noexcept;
  void settle_all(Stage stage, RpcStatus status) noexcept;
  /// Settles the calls whose time is up, and returns the earliest deadline of the others.
  Deadline expire(Deadline now) noexcept;

 private:
  std::list<Call>& list_of(Stage stage) noexcept;

  std::uint32_t capacity_;
  std::uint64_t serial_ = 0;
  std::list<Call> free_;
  std::list<Call> unsent_;
  std::list<Call> sent_;
  std::list<Call> settled_;
  std::vector<std::list<Call>::iterator> places_;
};

}  // namespace verbena::rpc
