#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "provider/completions.hpp"
#include "provider/memory.hpp"
#include "provider/opcodes.hpp"
#include "verbena/verbs/queue_pair.hpp"

namespace verbena::provider {

/// What takes posted work. The post entries are the data path: a prepared method calls them directly, from
/// any thread, so each must itself refuse work when the queue is closed or inherited.
class WorkQueue : public Object {
 public:
  explicit WorkQueue(std::shared_ptr<ProtectionDomain> domain) : domain_(std::move(domain)) {}

  [[nodiscard]] const std::shared_ptr<ProtectionDomain>& domain() const noexcept { return domain_; }

  /// The entry for chains of receives. It lives as long as this object.
  virtual detail::PostEntry<detail::ReceiveWr> receive_entry() noexcept = 0;
  [[nodiscard]] virtual bool is_closed() const noexcept = 0;

 private:
  std::shared_ptr<ProtectionDomain> domain_;
};

class SharedReceiveQueue : public WorkQueue {
 public:
  SharedReceiveQueue(std::shared_ptr<ProtectionDomain> domain, SharedReceiveQueueLimits granted,
                     std::optional<base::Signal> low_water = base::Signal())
      : WorkQueue(std::move(domain)), limits_(granted), low_water_(std::move(low_water)) {}

  [[nodiscard]] SharedReceiveQueueLimits limits() const noexcept { return limits_; }

  /// Has low_water() raised once, when a message leaves fewer than `level` receives.
  virtual void arm_low_water(std::uint32_t level) = 0;
  /// These two are only for a queue that was made with that signal.
  [[nodiscard]] const base::Signal& low_water() const noexcept { return *low_water_; }
  void close() noexcept {
    closed_.store(true, std::memory_order_release);
    low_water().raise();
  }

  [[nodiscard]] bool is_closed() const noexcept final { return closed_.load(std::memory_order_acquire); }

 private:
  SharedReceiveQueueLimits limits_;
  std::optional<base::Signal> low_water_;
  std::atomic<bool> closed_ = false;
};

/// How a prepared chain of one request with one element is stored: the length lies next to the id.
template <typename Wr>
struct LoneRequest {
  detail::Sge element;
  Wr request;
};

/// Checked by the caller: everything is of one device, and the sizes are within its limits.
struct QueuePairSetup {
  std::shared_ptr<ProtectionDomain> domain{};
  std::shared_ptr<CompletionQueue> send_completions{};
  std::shared_ptr<CompletionQueue> receive_completions{};
  std::shared_ptr<SharedReceiveQueue> shared_receives{};  // May be null.
  QueuePairLimits limits{};
  /// Verbs cannot be asked for the inline limit. If this is false, a device may grant less than `limits`.
  bool inline_bytes_required = false;
  bool signal_all = false;
};

/// It may outlive its Connection, and is then closed.
class QueuePair : public WorkQueue {
 public:
  QueuePair(QueuePairSetup granted, std::uint32_t number)
      : WorkQueue(granted.domain), setup_(std::move(granted)), number_(number) {}

  [[nodiscard]] const QueuePairSetup& setup() const noexcept { return setup_; }
  [[nodiscard]] const QueuePairLimits& limits() const noexcept { return setup_.limits; }
  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }

  /// The entry for chains of requests. It lives as long as this object.
  virtual detail::PostEntry<detail::SendWr> send_entry() noexcept = 0;

  /// The entry for a prepared chain, whose shape has passed check_request(), and for any part of it. A chain
  /// of one request with one element is part of a LoneRequest.
  virtual detail::PostEntry<detail::SendWr> prepared_send_entry(
      std::span<const detail::SendWr> /*chain*/) noexcept {
    return send_entry();
  }

  /// See verbena::QueuePair::try_write().
  virtual bool try_write(std::span<const std::byte> /*bytes*/, std::uint64_t /*address*/,
                         std::uint32_t /*key*/) noexcept {
    return false;
  }
  /// See verbs::try_write_ahead().
  virtual bool try_write_ahead(std::span<const std::byte> bytes, std::uint64_t address,
                               std::uint32_t key) noexcept {
    return try_write(bytes, address, key);
  }

  [[nodiscard]] virtual QueuePairState state() const noexcept = 0;
  [[nodiscard]] bool is_closed() const noexcept final { return state() == QueuePairState::closed; }
  [[nodiscard]] virtual std::uint32_t free_send_slots() const noexcept = 0;
  [[nodiscard]] virtual Capabilities capabilities() const noexcept = 0;
  [[nodiscard]] virtual QueuePairCounters counters() const noexcept = 0;
  /// The first failure; see request_error().
  [[nodiscard]] virtual std::optional<Error> error() const = 0;
  [[nodiscard]] virtual ibv_qp* native_handle() const noexcept { return nullptr; }

 private:
  QueuePairSetup setup_;
  std::uint32_t number_;
};

/// The sum of a request's elements.
template <typename Wr>
std::uint64_t total_length(const Wr& request) noexcept {
  std::uint64_t length = 0;
  for (const detail::Sge& element :
       std::span(request.elements, static_cast<std::size_t>(request.element_count))) {
    length += element.length;
  }
  return length;
}

/// The longest request on any device, as in InfiniBand.
inline constexpr std::uint32_t max_message_size = 1U << 31U;

constexpr Errc check_inline(detail::SendOpcode opcode, std::uint64_t length,
                            const QueuePairLimits& limits) noexcept {
  if (traits(opcode).has_response()) {
    return Errc::invalid_argument;
  }
  return length > limits.inline_bytes ? Errc::inline_too_large : Errc::none;
}

/// Why such a queue pair cannot take `request`, whose elements add up to `length`, or Errc::none.
inline Errc check_request(const detail::SendWr& request, std::uint64_t length, const QueuePairLimits& limits,
                          const Capabilities& capabilities) noexcept {
  const bool is_read = request.opcode == detail::SendOpcode::read;
  if (static_cast<std::uint32_t>(request.element_count) >
      (is_read ? limits.read_elements : limits.send_elements)) {
    return Errc::too_many_elements;
  }
  if (length > limits.message_size) {
    return Errc::message_too_large;
  }
  if (has(SendFlags{request.flags}, SendFlags::inlined)) {
    if (const Errc refusal = check_inline(request.opcode, length, limits); refusal != Errc::none) {
      return refusal;
    }
  }
  if (detail::is_atomic(request.opcode)) {
    if (!capabilities.atomics) {
      return Errc::unsupported;
    }
    return length == sizeof(std::uint64_t) && request.element_count == 1 ? Errc::none
                                                                         : Errc::invalid_argument;
  }
  return detail::has_immediate(request.opcode) && !capabilities.immediate_data ? Errc::unsupported
                                                                               : Errc::none;
}

/// The Error for a failed request: "write (request id 7) with 10.0.0.2:7471: cause". `opcode` is empty if the
/// device did not say, `peer` if it is unknown, and `cause` if the status says all.
Error request_error(CompletionStatus status, std::optional<Opcode> opcode, std::uint64_t id,
                    std::string_view peer, std::string_view cause = {});

}  // namespace verbena::provider
