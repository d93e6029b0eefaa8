#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "verbena/detail/handle.hpp"
#include "verbena/verbs/stateful_method.hpp"
#include "verbena/verbs/work_completion.hpp"

namespace verbena {

/// Which completions raise a notification.
enum class Notify : std::uint8_t {
  all,        ///< The next one of any kind.
  solicited,  ///< The next one that failed, or that receives a request with SendFlags::solicited.
};

/// Polls a CompletionQueue into storage of its own. A StatefulMethod: executing it allocates nothing.
class VERBENA_API PollCqMethod {
 public:
  /// A freed method.
  PollCqMethod() noexcept = default;
  /// Takes over `other`, and leaves it freed.
  PollCqMethod(PollCqMethod&& other) noexcept = default;
  /// Frees this method and takes over `other`.
  PollCqMethod& operator=(PollCqMethod&& other) noexcept = default;
  PollCqMethod(const PollCqMethod&) = delete;
  PollCqMethod& operator=(const PollCqMethod&) = delete;
  ~PollCqMethod() = default;

  /// CompletionQueue::poll().
  PollResult execute() noexcept;
  /// What the latest run found. The next run overwrites it.
  [[nodiscard]] std::span<const WorkCompletion> completions() const noexcept {
    return {storage_.data(), queue_ ? latest_.count() : 0};
  }

  /// Whether the latest run succeeded, even if it found nothing.
  [[nodiscard]] bool is_success() const noexcept { return is_valid() && latest_.is_success(); }
  /// False once freed. A closed queue can still be drained.
  [[nodiscard]] bool is_valid() const noexcept { return queue_ != nullptr; }
  /// Releases the storage.
  void free() noexcept { *this = {}; }

 private:
  friend class CompletionQueue;

  std::shared_ptr<provider::CompletionQueue> queue_;
  std::vector<WorkCompletion> storage_;
  PollResult latest_ = Errc::invalid_state;
};

/// Arms a CompletionQueue. A StatefulMethod.
class VERBENA_API RequestNotifyCqMethod {
 public:
  /// A freed method.
  RequestNotifyCqMethod() noexcept = default;
  /// Takes over `other`, and leaves it freed.
  RequestNotifyCqMethod(RequestNotifyCqMethod&& other) noexcept = default;
  /// Frees this method and takes over `other`.
  RequestNotifyCqMethod& operator=(RequestNotifyCqMethod&& other) noexcept = default;
  RequestNotifyCqMethod(const RequestNotifyCqMethod&) = delete;
  RequestNotifyCqMethod& operator=(const RequestNotifyCqMethod&) = delete;
  ~RequestNotifyCqMethod() = default;

  /// CompletionQueue::request_notify().
  Result execute() noexcept;

  /// Whether the latest run succeeded.
  [[nodiscard]] bool is_success() const noexcept { return queue_ && latest_.is_success(); }
  /// False once the method is freed or its queue is closed.
  [[nodiscard]] bool is_valid() const noexcept;
  /// Lets go of the queue.
  void free() noexcept { *this = {}; }

 private:
  friend class CompletionQueue;

  std::shared_ptr<provider::CompletionQueue> queue_;
  Notify which_ = Notify::all;
  Result latest_ = Errc::invalid_state;
};

}  // namespace verbena
