#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "verbena/verbs/completion_queue.hpp"
#include "verbena/verbs/post_methods.hpp"
#include "verbena/verbs/protection_domain.hpp"
#include "verbena/verbs/shared_receive_queue.hpp"

struct ibv_qp;

namespace verbena {

/// The sizes to ask for. One that is left unset takes its default, or the device's limit if that is lower.
/// One that is set and too large is an error that names the limit.
struct QueueSizes {
  std::optional<std::uint32_t> sends{};             ///< Slots in the send queue; 400.
  std::optional<std::uint32_t> receives{};          ///< Slots in the receive queue; 400.
  std::optional<std::uint32_t> send_elements{};     ///< Scatter/gather elements in a send; 10.
  std::optional<std::uint32_t> receive_elements{};  ///< Scatter/gather elements in a receive; 10.
  std::optional<std::uint32_t> inline_bytes{};      ///< Bytes in an inline request; 64.
};

/// The sizes that a queue pair was granted: at least those asked for.
struct QueuePairLimits {
  std::uint32_t sends = 0;                 ///< Slots in the send queue.
  std::uint32_t receives = 0;              ///< Slots in the receive queue; 0 with a SharedReceiveQueue.
  std::uint32_t send_elements = 0;         ///< Scatter/gather elements in a send or write.
  std::uint32_t read_elements = 0;         ///< Scatter/gather elements in a read.
  std::uint32_t receive_elements = 0;      ///< Scatter/gather elements in a receive.
  std::uint32_t inline_bytes = 0;          ///< Bytes in an inline request.
  std::uint32_t message_size = 1U << 31U;  ///< Bytes in any request.
};

/// What `sizes` come to on `device`, so that a completion queue can be made to fit.
/// Throws Errc::invalid_argument, naming the limit, for one that is too large.
VERBENA_API QueuePairLimits fit_queue_sizes(const Device& device, const QueueSizes& sizes);

/// How to make a QueuePair. Everything must belong to the connection's device.
struct QueuePairOptions {
  CompletionQueue send_completions{};     ///< Where the send queue reports. Required.
  CompletionQueue receive_completions{};  ///< Where receives are reported; if empty, with the sends.
  SharedReceiveQueue shared_receives{};   ///< If set, the queue pair has no receive queue of its own.
  QueueSizes sizes{};                     ///< The sizes to ask for.
  bool signal_all = false;                ///< Treat every send as signaled.
};

/// The life of a queue pair. It only moves forward.
enum class QueuePairState : std::uint8_t {
  connecting,  ///< Receives can be posted; sends fail with Errc::not_connected.
  ready,       ///< Both can be posted.
  error,       ///< It failed or disconnected. Requests are still accepted, and complete as flushed.
  closed,      ///< Posting fails with Errc::closed.
};

/// The enumerator's name, such as "ready".
VERBENA_API std::string_view to_string(QueuePairState state) noexcept;

/// Running totals of a queue pair.
struct QueuePairCounters {
  std::uint64_t sends_posted = 0;          ///< Requests accepted by the send queue.
  std::uint64_t receives_posted = 0;       ///< Requests accepted by the receive queue.
  std::uint64_t bytes_sent = 0;            ///< Local bytes that those send-queue requests named.
  std::uint64_t bytes_received = 0;        ///< The lengths of successful receive completions.
  std::uint32_t sends_outstanding = 0;     ///< Send slots in use.
  std::uint32_t receives_outstanding = 0;  ///< Receive slots in use.
  std::uint64_t queue_full = 0;            ///< Posts refused with Errc::queue_full.
  std::uint64_t receiver_not_ready = 0;    ///< Sends known to have found no receive at the peer.
  /// The peer's reads, writes and atomics that this side's device has carried out. An adapter does not tell,
  /// nor does a peer that reaches allocated memory over `shm` by itself.
  std::uint64_t requests_served = 0;
  /// How long the oldest unfinished request has been seen to wait, from one reading of the counters to a
  /// later one: posting reads no clock. Zero on an adapter.
  std::chrono::microseconds oldest_request_age{};
};

/// One end of a reliable connection: a send queue and a receive queue. ConnectionId::create_queue_pair()
/// makes it. A shared handle; thread-safe.
///
/// Requests run and complete in the order of posting. A slot is free again once the completion of its
/// request, or of a later one, has been polled. Posting checks only the shape of a request: a bad key, range
/// or right shows in its completion.
class VERBENA_API QueuePair : public detail::Handle<provider::QueuePair> {
 public:
  /// An empty handle.
  QueuePair() noexcept = default;

  /// Posts requests once. A prepared method is faster for repeated work. Fails with Errc::queue_full,
  /// Errc::not_connected, Errc::closed, or the code that preparing the request would throw.
  PostResult post_send(Chain<SendRequest> requests) const noexcept;
  /// Posts receives once. Fails as post_send() does, and with Errc::invalid_state if the queue pair uses a
  /// SharedReceiveQueue.
  PostResult post_receive(Chain<ReceiveRequest> requests) const noexcept;
  /// Copies `bytes`, which need not be registered, to the start of `target` now. It is no request and has no
  /// completion: it may overtake earlier requests, and comes before all that are posted later. Returns false,
  /// with nothing done, without Capabilities::direct_write, or if this memory or this many bytes cannot be
  /// reached that way. A posted write then works, or says what is wrong.
  [[nodiscard]] bool try_write(std::span<const std::byte> bytes, const RemoteBuffer& target) const noexcept;
  /// Copies `requests` into a method. For one that this queue pair could never take, it throws
  /// Errc::invalid_argument, Errc::too_many_elements, Errc::inline_too_large, Errc::message_too_large or
  /// Errc::unsupported, naming the request and the limit.
  [[nodiscard]] PostSendMethod prepare_post_send(Chain<SendRequest> requests) const;
  /// Copies `requests` into a method. Throws as prepare_post_send() does.
  [[nodiscard]] PostReceiveMethod prepare_post_receive(Chain<ReceiveRequest> requests) const;

  /// The number in its completions, unique among the device's live queue pairs.
  [[nodiscard]] std::uint32_t number() const;
  /// The sizes that it was granted.
  [[nodiscard]] const QueuePairLimits& limits() const;
  /// How many more requests the send queue takes now.
  [[nodiscard]] std::uint32_t free_send_slots() const;
  /// Where it is in its life.
  [[nodiscard]] QueuePairState state() const;
  /// What its connection offers. Final once the connection is established.
  [[nodiscard]] Capabilities capabilities() const;
  /// Its running totals.
  [[nodiscard]] QueuePairCounters counters() const;
  /// The first thing that went wrong, with the operation and request id where one was at fault. An orderly
  /// disconnect is not an error.
  [[nodiscard]] std::optional<Error> error() const;

  /// The domain that it belongs to.
  [[nodiscard]] ProtectionDomain protection_domain() const;
  /// Where its send queue reports.
  [[nodiscard]] CompletionQueue send_completion_queue() const;
  /// Where its receives are reported.
  [[nodiscard]] CompletionQueue receive_completion_queue() const;
  /// The libibverbs object, which verbena still owns. Null on the software device.
  [[nodiscard]] ibv_qp* native_handle() const;
};

}  // namespace verbena
