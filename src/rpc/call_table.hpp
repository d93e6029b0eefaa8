#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <span>
#include <vector>

#include "rpc/waiter.hpp"
#include "verbena/rpc/client.hpp"

namespace verbena::rpc {

/// A client's calls that are under way. Each is in one of four lists, and moves between them without an
/// allocation. An id is the call's place with a serial number above it, so a late reply matches nothing.
class CallTable {
 public:
  /// A call is settled from when its result is known until its callback runs.
  enum class Stage : std::uint8_t { free, unsent, sent, settled };

  struct Call {
    std::uint64_t id = 0;
    std::uint32_t method = 0;
    Stage stage = Stage::free;
    Deadline deadline{};
    std::span<const std::byte> request{};  ///< Until it is sent.
    Buffer loan{};
    RpcResult* result = nullptr;

    Waiter* waiter = nullptr;  ///< Null for a call with a callback, which alone needs the rest.
    RpcClient::Callback callback{};
    std::vector<std::byte> own_request{};
    RpcResult own_result{};
  };

  /// A free call with a new id. It stays free until it is moved.
  Call& prepare() {
    if (list_of(Stage::free).empty()) [[unlikely]] {
      grow();
    }
    Call& call = list_of(Stage::free).back();  // The one that was used last is still in the cache.
    call.id += most_places;
    return call;
  }
  /// The call with `id`, if it is unsent or sent.
  [[nodiscard]] Call* find(std::uint64_t id) noexcept {
    Call* const call = id % most_places < places_.size() ? &*places_[id % most_places] : nullptr;
    return call != nullptr && call->id == id && (call->stage == Stage::unsent || call->stage == Stage::sent)
               ? call
               : nullptr;
  }
  /// The call that has been at `stage` longest, if any.
  [[nodiscard]] Call* first(Stage stage) noexcept {
    return list_of(stage).empty() ? nullptr : &list_of(stage).front();
  }
  [[nodiscard]] std::size_t count(Stage stage) noexcept { return list_of(stage).size(); }
  [[nodiscard]] std::size_t places() const noexcept { return places_.size(); }

  void move(Call& call, Stage stage) noexcept {
    list_of(stage).splice(list_of(stage).end(), list_of(call.stage), places_[call.id % most_places]);
    call.stage = stage;
  }
  /// Visits the calls at `stage`. `action` may move the one that it is given to another.
  template <typename Action>
  void for_each(Stage stage, const Action& action) {
    for (auto next = list_of(stage).begin(); next != list_of(stage).end();) {
      action(*next++);
    }
  }

 private:
  /// More than `max_calls` and a call for each thread that Linux allows.
  static constexpr std::uint64_t most_places = 1U << 23U;

  std::list<Call>& list_of(Stage stage) noexcept { return lists_[static_cast<std::size_t>(stage)]; }
  void grow() {
    std::list<Call> fresh(1);
    fresh.front().id = places_.size();
    places_.push_back(fresh.begin());
    list_of(Stage::free).splice(list_of(Stage::free).end(), fresh);
  }

  std::array<std::list<Call>, 4> lists_;
  std::vector<std::list<Call>::iterator> places_;
};

}  // namespace verbena::rpc
