// The requests that an engine carries out by itself.

#include "provider/software/memory/domain.hpp"
#include "provider/software/queue_pair/engine.hpp"

namespace verbena::software {

Errc Engine::post_local(std::uint64_t id, SendFlags flags, LocalRequest request) {
  if (const Errc refusal = check_state_for_sends(); refusal != Errc::none) {
    return refusal;
  }
  if (free_send_slots() == 0) {
    ++counters_.queue_full;
    return Errc::queue_full;
  }
  const SendFlags kind = std::holds_alternative<WindowBinding>(request) ? private_flags::binds : SendFlags{};
  local_requests_.push_back(std::move(request));
  detail::SendWr place{};
  place.id = id;
  push_send(place, 0, static_cast<std::uint32_t>(flags | private_flags::local | kind));
  is_ready() ? run_local_requests() : flush();
  return Errc::none;
}

void Engine::run_local_requests() noexcept {
  while (is_ready() && !local_requests_.empty() && sends_.done == sends_.sent &&
         sends_.at(sends_.sent).is(private_flags::local)) {
    if (carry_out(local_requests_.front())) {
      local_requests_.pop_front();
      ++local_requests_run_;
      report_until(++sends_.sent);
    }
  }
}

bool Engine::carry_out(const LocalRequest& request) noexcept {
  constexpr CompletionStatus window_error{6};  // As `ibv_wc_status`.
  CompletionStatus status = window_error;
  const char* operation = "post";
  std::string obstacle;
  try {
    if (const auto* binding = std::get_if<WindowBinding>(&request)) {
      operation = "bind a window";
      obstacle = windows_->bind(*binding, number_);
    } else if (const auto* invalidation = std::get_if<Invalidation>(&request)) {
      operation = "invalidate a window";
      obstacle = windows_->invalidate(invalidation->key, number_);
    } else {
      status = std::get<MalformedRequest>(request).status;
      obstacle = std::get<MalformedRequest>(request).why;
    }
    if (obstacle.empty()) {
      return true;
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only a failure needs words.
  }
  fail_request(sends_.sent, status, base::error_from([&] {
                 return Error(status, fmt::format("{} (request id {})", operation, sends_.at(sends_.sent).id),
                              obstacle);
               }));
  return false;
}

}  // namespace verbena::software
