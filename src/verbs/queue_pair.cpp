#include "verbena/verbs/queue_pair.hpp"

#include <algorithm>

#include "provider/internals.hpp"
#include "provider/queues.hpp"
#include "verbs/checks.hpp"
#include "verbs/write_ahead.hpp"

namespace verbena {

using detail::Internals;

QueuePairLimits fit_queue_sizes(const Device& device, const QueueSizes& sizes) {
  constexpr std::uint32_t default_requests = 400;
  constexpr std::uint32_t default_elements = 10;
  constexpr std::uint32_t default_inline_bytes = 64;

  const auto fit = [&](std::optional<std::uint32_t> asked, std::uint32_t usual, std::uint32_t most,
                       std::string_view what) {
    verbs::check_limit("create a queue pair", what, asked.value_or(0), most, Internals::live(device));
    return std::clamp(asked.value_or(usual), 1U, most);
  };
  const DeviceLimits& limits = device.limits();
  const std::uint32_t most_elements = std::min(limits.max_elements, max_elements);
  QueuePairLimits fitted{
      .sends = fit(sizes.sends, default_requests, limits.max_requests, "send slots"),
      .receives = fit(sizes.receives, default_requests, limits.max_requests, "receive slots"),
      .send_elements = fit(sizes.send_elements, default_elements, most_elements, "scatter/gather elements"),
      .receive_elements =
          fit(sizes.receive_elements, default_elements, most_elements, "scatter/gather elements"),
      .inline_bytes = sizes.inline_bytes.value_or(default_inline_bytes),
      .message_size = limits.max_message_size};
  fitted.read_elements = std::min(fitted.send_elements, limits.max_read_elements);
  return fitted;
}

std::string_view to_string(QueuePairState state) noexcept {
  switch (state) {
    case QueuePairState::connecting:
      return "connecting";
    case QueuePairState::ready:
      return "ready";
    case QueuePairState::error:
      return "error";
    case QueuePairState::closed:
      return "closed";
  }
  return "unknown";
}

bool QueuePair::try_write(std::span<const std::byte> bytes, const RemoteBuffer& target) const noexcept {
  auto* queue = Internals::live_or_null(*this);
  return queue != nullptr && bytes.size() <= target.length &&
         queue->try_write(bytes, target.address, target.key);
}

bool verbs::try_write_ahead(const QueuePair& queue_pair, std::span<const std::byte> bytes,
                            const RemoteBuffer& target) noexcept {
  auto* queue = Internals::live_or_null(queue_pair);
  return queue != nullptr && bytes.size() <= target.length &&
         queue->try_write_ahead(bytes, target.address, target.key);
}

std::uint32_t QueuePair::number() const { return object().number(); }
const QueuePairLimits& QueuePair::limits() const { return object().limits(); }
std::uint32_t QueuePair::free_send_slots() const { return Internals::live(*this).free_send_slots(); }
QueuePairState QueuePair::state() const {
  return object().is_inherited() ? QueuePairState::closed : object().state();
}
Capabilities QueuePair::capabilities() const { return Internals::live(*this).capabilities(); }
QueuePairCounters QueuePair::counters() const { return Internals::live(*this).counters(); }
std::optional<Error> QueuePair::error() const { return Internals::live(*this).error(); }
ProtectionDomain QueuePair::protection_domain() const {
  return Internals::wrap<ProtectionDomain>(object().domain());
}

CompletionQueue QueuePair::send_completion_queue() const {
  return Internals::wrap<CompletionQueue>(object().setup().send_completions);
}

CompletionQueue QueuePair::receive_completion_queue() const {
  return Internals::wrap<CompletionQueue>(object().setup().receive_completions);
}

ibv_qp* QueuePair::native_handle() const { return Internals::live(*this).native_handle(); }

}  // namespace verbena
