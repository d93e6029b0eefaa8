#include "rpc/call_table.hpp"

#include <algorithm>

#include "rpc/wire.hpp"

namespace verbena::rpc {

CallTable::Call& CallTable::prepare() {
  if (free_.empty()) {
    std::list<Call> fresh(1);
    fresh.front().id = places_.size();
    places_.push_back(fresh.begin());
    free_.splice(free_.end(), fresh);
  }
  Call& call = free_.back();  // The one that was used last is still in the cache.
  call.id = ++serial_ * most_calls + call.id % most_calls;
  call.was_sent = false;
  return call;
}

CallTable::Call* CallTable::find(std::uint64_t id) noexcept {
  if (id % most_calls >= places_.size()) {
    return nullptr;
  }
  Call& call = *places_[id % most_calls];
  return call.id == id && (call.stage == Stage::unsent || call.stage == Stage::sent) ? &call : nullptr;
}

CallTable::Call* CallTable::first(Stage stage) noexcept {
  std::list<Call>& calls = list_of(stage);
  return calls.empty() ? nullptr : &calls.front();
}

void CallTable::move(Call& call, Stage stage) noexcept {
  list_of(stage).splice(list_of(stage).end(), list_of(call.stage), places_[call.id % most_calls]);
  call.stage = stage;
  call.was_sent |= stage == Stage::sent;
  if (stage != Stage::unsent) {
    trim(call.message);
  }
}

void CallTable::settle(Call& call, RpcStatus status) noexcept {
  call.status = status;
  move(call, Stage::settled);
}

void CallTable::settle_all(Stage stage, RpcStatus status) noexcept {
  while (Call* const call = first(stage)) {
    settle(*call, status);
  }
}

Deadline CallTable::expire(Deadline now) noexcept {
  Deadline earliest = Deadline::max();
  for (std::list<Call>* const calls : {&sent_, &unsent_}) {
    for (auto next = calls->begin(); next != calls->end();) {
      if (Call& call = *next++; call.deadline <= now) {
        settle(call, RpcStatus::timed_out);
      } else {
        earliest = std::min(earliest, call.deadline);
      }
    }
  }
  return earliest;
}

std::list<CallTable::Call>& CallTable::list_of(Stage stage) noexcept {
  switch (stage) {
    case Stage::unsent:
      return unsent_;
    case Stage::sent:
      return sent_;
    case Stage::settled:
      return settled_;
    default:
      return free_;
  }
}

}  // namespace verbena::rpc
