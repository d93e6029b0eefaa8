#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "verbena/asio/connection.hpp"
#include "verbena/detail/request_tracker.hpp"
#include "verbena/detail/scatter.hpp"
#include "verbena/endpoints/active_endpoint_group.hpp"

namespace VERBENA_ASIO_DETAIL {

/// Not API. What a request of an AsioEndpoint completes with.
struct AsioRequestOutcome {
  WorkCompletion completion{};
  std::uint64_t word = 0;
};

}  // namespace VERBENA_ASIO_DETAIL

namespace VERBENA_ASIO_PUBLIC {

/// An endpoint whose requests are Asio operations. An AsioGroup makes it, and the last `shared_ptr` closes
/// it. Thread-safe.
///
/// Requests are posted in the order in which they start. Each waits until the connection is up (a receive,
/// until it is set up) and its queue has room. Its memory must stay valid until it completes, and the device
/// never touches it afterwards. One that still waits takes any cancellation, and leaves no trace. One that is
/// posted takes only terminal cancellation, which closes the connection. async_receive() is the exception.
class AsioEndpoint : public AsioConnection<ActiveEndpoint> {
 public:
  /// Sends `source` into the peer's next receive. The signature is `void(std::error_code)`.
  template <typename Token>
  auto async_send(SliceList source, Token&& token) {
    return async_post(verbena::send(std::move(source)), std::forward<Token>(token));
  }
  /// Writes `source` to the start of `target`. The signature is `void(std::error_code)`.
  template <typename Token>
  auto async_write(SliceList source, const RemoteBuffer& target, Token&& token) {
    return async_post(verbena::write(std::move(source), target), std::forward<Token>(token));
  }
  /// Fills `target` from the start of `source`. The signature is `void(std::error_code)`.
  template <typename Token>
  auto async_read(SliceList target, const RemoteBuffer& source, Token&& token) {
    return async_post(verbena::read(std::move(target), source), std::forward<Token>(token));
  }
  /// Receives one message. The signature is `void(std::error_code, std::size_t length)`.
  ///
  /// It takes any cancellation, and then has taken nothing. A device cannot take a receive back, so if the
  /// handler has a cancellation slot, the message arrives in the endpoint's own memory, and is copied from
  /// there. The place of one that was cancelled stays posted, with its size, and serves the next receive.
  template <typename Token>
  auto async_receive(SliceList target, Token&& token) {
    return start<void(AsioErrorCode, std::size_t), Outcome, SelectLength>(
        std::forward<Token>(token), [this, request = verbena::receive(std::move(target))](auto operation) {
          const bool may_be_cancelled = operation->attempts_on_executor;
          begin_receive(std::move(operation), request, may_be_cancelled);
        });
  }
  /// Adds to the aligned word at `target`. The signature is `void(std::error_code, std::uint64_t old)`.
  template <typename Token>
  auto async_fetch_add(const RemoteBuffer& target, std::uint64_t addend, Token&& token) {
    return submit<void(AsioErrorCode, std::uint64_t), SelectWord>(verbena::fetch_add({}, target, addend),
                                                                  std::forward<Token>(token));
  }
  /// Sets the aligned word at `target` to `desired` if it equals `expected`.
  /// The signature is `void(std::error_code, std::uint64_t old)`.
  template <typename Token>
  auto async_compare_swap(const RemoteBuffer& target, std::uint64_t expected, std::uint64_t desired,
                          Token&& token) {
    return submit<void(AsioErrorCode, std::uint64_t), SelectWord>(
        verbena::compare_swap({}, target, expected, desired), std::forward<Token>(token));
  }
  /// Any request, such as one with immediate data. The signature is `void(std::error_code)`.
  template <typename Token>
  auto async_post(const SendRequest& request, Token&& token) {
    return submit<void(AsioErrorCode), detail::DropValue>(request, std::forward<Token>(token));
  }
  /// A receive that shows its whole completion, whose id is not the request's.
  /// The signature is `void(std::error_code, WorkCompletion)`.
  template <typename Token>
  auto async_post(const ReceiveRequest& request, Token&& token) {
    return start<void(AsioErrorCode, WorkCompletion), Outcome, SelectCompletion>(
        std::forward<Token>(token),
        [this, request](auto operation) { begin_receive(std::move(operation), request, false); });
  }

  /// Endpoint::error(), which names a failed request as the application posted it.
  [[nodiscard]] std::optional<Error> error() const {
    const std::optional<Error> first = Endpoint::error();
    const auto lock = driver_->lock();
    return first && failed_ && first->code() == failed_->code()
               ? Error(first->code(), failed_->operation(), first->cause(), first->remedy())
               : first;
  }

 private:
  using ActiveEndpoint::post_receive;
  using ActiveEndpoint::post_send;
  using ActiveEndpoint::prepare_post_receive;
  using ActiveEndpoint::prepare_post_send;

  // An id is its queue's tag and the request's number: a failed completion vouches for its id, but not for
  // its opcode. The tags are far from what an application would choose, should it post through an
  // `Endpoint&`.
  static constexpr std::uint64_t number_mask = (std::uint64_t{1} << 48U) - 1;
  static constexpr std::uint64_t send_tag = std::uint64_t{0xa510} << 48U;
  static constexpr std::uint64_t receive_tag = std::uint64_t{0xa511} << 48U;

  using Outcome = detail::AsioRequestOutcome;
  struct SelectLength {
    std::tuple<std::size_t> operator()(const Outcome& outcome) const { return {outcome.completion.length()}; }
  };
  struct SelectWord {
    std::tuple<std::uint64_t> operator()(const Outcome& outcome) const { return {outcome.word}; }
  };
  struct SelectCompletion {
    std::tuple<WorkCompletion> operator()(const Outcome& outcome) const { return {outcome.completion}; }
  };

  struct Posted {
    detail::AsioOperationPointer<Outcome> operation{};
    WorkCompletion completion{};
  };
  using Tracker = detail::RequestTracker<Posted>;

  template <typename Request>
  struct Queue {
    detail::AsioOperationQueue<Outcome, Request> waiting;
    Tracker posted;
    bool has_failed = false;  // What is still posted then waits for the connection to be closed.
  };

  using Takers = detail::AsioAttemptQueue<Outcome>;

  /// A receive into the endpoint's own memory. It belongs to no operation, and so outlives a cancellation.
  class StagedReceive final : public detail::AsioOperation<Outcome> {
   public:
    StagedReceive(Takers& takers, Buffer its_memory) : memory(std::move(its_memory)), takers_(takers) {}

    void complete(AsioErrorCode code, AsioEndpoint::Outcome value) override {
      result = Takers::Outcome{.code = code, .value = value};
      takers_.serve();
    }
    void complete_in_handler(Attempt /*attempt*/) override {}

    Buffer memory;
    std::optional<Takers::Outcome> result;

   private:
    Takers& takers_;
  };

  template <typename Signature, typename Select, typename Token>
  auto submit(SendRequest request, Token&& token) {
    return start<Signature, Outcome, Select>(std::forward<Token>(token),
                                             [this, request = std::move(request)](auto operation) mutable {
                                               enqueue(sends_, std::move(operation), std::move(request));
                                             });
  }

  template <typename Request>
  void enqueue(Queue<Request>& queue, detail::AsioOperationPointer<Outcome> operation, Request request) {
    if (const AsioErrorCode code = refusal()) {
      return operation->complete(code);
    }
    queue.waiting.push(std::move(operation), std::move(request));
    post_waiting(queue);
  }

  // Behind a staged receive every other is staged too, or a cancellation could let it skip a message.
  void begin_receive(detail::AsioOperationPointer<Outcome> operation, const ReceiveRequest& request,
                     bool may_be_cancelled) {
    if (staged_.empty() && (!may_be_cancelled || refusal())) {
      return enqueue(receives_, std::move(operation), request);
    }
    std::uint64_t room = 0;
    for (const Slice& slice : request.local.slices()) {
      room += slice.size();
    }
    if (staged_.size() <= takers_.size() && !refusal()) {
      stage_receive(room, request.id);
    }
    takers_.push(std::move(operation), [this, alive = shared_from_this(), target = request.local, room] {
      return take_staged(target, room);
    });
  }

  void stage_receive(std::uint64_t room, std::uint64_t id) {
    Buffer memory = spare_memory_ && spare_memory_.size() >= room
                        ? std::exchange(spare_memory_, {})
                        : allocate(std::max<std::uint64_t>(room, 1));
    const ReceiveRequest request = verbena::receive(memory.slice(0, room)).with_id(id);
    enqueue(receives_, staged_.emplace_back(std::make_shared<StagedReceive>(takers_, std::move(memory))),
            request);
  }

  std::optional<Takers::Outcome> take_staged(const SliceList& target, std::uint64_t room) {
    if (staged_.empty() || !staged_.front()->result) {
      return has_ended_ ? std::optional(Takers::Outcome{.code = cause_}) : std::nullopt;
    }
    Takers::Outcome outcome = *staged_.front()->result;
    const WorkCompletion& completion = outcome.value.completion;
    const std::size_t length =
        !outcome.code && completion.opcode() == Opcode::receive ? completion.length() : 0;
    if (length > room) {
      return {{.code = Errc::message_too_large}};  // It stays next in line.
    }
    const std::span<const std::byte> bytes = staged_.front()->memory.bytes();
    if (length != 0 && !detail::scatter(bytes.first(length), target.slices())) {
      return {{.code = CompletionStatus::local_protection_error}};
    }
    spare_memory_ = std::move(staged_.front()->memory);
    staged_.pop_front();
    return outcome;
  }

  template <typename Request>
  void post_waiting(Queue<Request>& queue) {
    while (!queue.waiting.empty() && !queue.has_failed) {
      const Errc code = post_first(queue);
      if (code == Errc::queue_full || code == Errc::not_connected || code == Errc::closed) {
        return;  // A completion or a hook follows.
      }
      const auto operation = queue.waiting.pop();
      code == Errc::none ? close_on_terminal_cancellation(*operation) : operation->complete(code);
    }
  }

  Errc post_first(Queue<ReceiveRequest>& queue) {
    ReceiveRequest request = queue.waiting.front().request;
    return queue.posted.add(request.id, Opcode::receive, [&](Tracker::Request& entry) {
      entry.extra.operation = queue.waiting.front().operation;
      request.id = entry.tag = receive_tag | (entry.number & number_mask);
      const Errc code = post_receive(request).code();
      if (code == Errc::none && !is_up()) {
        early_receives_.push_back(request);
      }
      return code;
    });
  }

  Errc post_first(Queue<SendRequest>& queue) {
    if (!is_up()) {
      return Errc::not_connected;
    }
    // The device frees a slot as soon as the group has polled, but an atomic's result is read only later.
    if (queue.posted.size() >= limits().sends) {
      return Errc::queue_full;
    }
    SendRequest request = queue.waiting.front().request;
    try {
      return queue.posted.add(request.id, request.opcode, [&](Tracker::Request& entry) {
        entry.extra.operation = queue.waiting.front().operation;
        queue.posted.lend_result_word(entry, request, queue_pair());
        request.id = entry.tag = send_tag | (entry.number & number_mask);
        return post_send(request.signaled()).code();
      });
    } catch (const Error& error) {
      return static_cast<Errc>(error.code().value());
    }
  }

  template <typename Request>
  void finish(Queue<Request>& queue, const WorkCompletion& completion) {
    Tracker::Request* const request = queue.posted.find(completion.id());
    const CompletionStatus status = completion.status();
    if (status != CompletionStatus::success && status != CompletionStatus::flushed) {
      if (!failed_ && request != nullptr) {
        failed_.emplace(status, request->describe() + " with " + remote_address().to_string());
      }
      close_because(status);
    }
    queue.has_failed |= status != CompletionStatus::success;
    if (queue.has_failed || request == nullptr) {
      return;
    }
    request->extra.completion = completion;
    Tracker::finish(*request);
    while (const std::optional<Tracker::Request> done = queue.posted.take_finished()) {
      done->extra.operation->complete({}, {.completion = done->extra.completion, .word = done->old_value});
    }
    post_waiting(queue);
  }

  void on_completion(const WorkCompletion& completion) final {
    const std::uint64_t tag = completion.id() & ~number_mask;
    if (tag == receive_tag) {
      finish(receives_, completion);
    } else if (tag == send_tag) {
      finish(sends_, completion);
    } else {
      close_with_error(Error(Errc::invalid_state, "run an Asio endpoint",
                             "a request was posted to it directly",
                             "use async_receive() and the like, also in a set-up handler"));
      close_because(Errc::invalid_state);
    }
  }

  void on_set_up() final {
    if (!early_receives_.empty()) {
      post_receive(early_receives_).throw_if_failed();
    }
    post_waiting(receives_);
  }
  void resume() final {
    early_receives_ = {};
    post_waiting(sends_);
  }

  void abandon(AsioErrorCode cause) final {
    const auto fail_all = [cause](auto& queue) {
      for (const Tracker::Request& posted : queue.posted.take_all()) {
        posted.extra.operation->complete(cause);
      }
      queue.waiting.fail_all(cause);
    };
    fail_all(sends_);
    fail_all(receives_);
    takers_.close();
  }

  Queue<SendRequest> sends_;
  Queue<ReceiveRequest> receives_;
  std::deque<std::shared_ptr<StagedReceive>> staged_;
  Takers takers_;  // The operations that take those in turn. There is one staged receive for each, at least.
  Buffer spare_memory_;
  std::vector<ReceiveRequest> early_receives_;  // Posted while connecting, and again after a fallback.
  std::optional<Error> failed_;                 // The first request that failed.
};

}  // namespace VERBENA_ASIO_PUBLIC
