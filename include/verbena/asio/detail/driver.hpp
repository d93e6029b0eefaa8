#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "verbena/asio/detail/operation.hpp"
#include "verbena/endpoints/endpoint_group.hpp"

namespace VERBENA_ASIO_DETAIL {

/// Runs a threadless group on an executor, for as long as any operation is outstanding.
///
/// Its lock guards the group's Asio objects. The group's hooks run under it, and may start operations.
class AsioDriver final : public AsioOwner, public std::enable_shared_from_this<AsioDriver> {
 public:
  using AsioOwner::AsioOwner;

  /// `drop_group` closes `group` as its destructor would.
  void open(EndpointGroupBase& group, std::function<void()> drop_group) {
    drop_group_ = std::move(drop_group);
    readiness_.emplace(executor(), group.descriptor());
    group_ = &group;
  }

  /// Closes the group, whose last hooks complete every operation. Idempotent.
  CloseResult close() noexcept {
    const auto held = lock();
    stop_watching();
    return group_ != nullptr ? group_->close() : CloseResult();
  }

  /// close(), where nobody would hear of a loss: channels that have stalled go on delivering in the
  /// background.
  void drop() noexcept {
    const auto held = lock();
    stop_watching();
    if (std::exchange(group_, nullptr) != nullptr) {
      drop_group_();
    }
  }

  void begin_operation() override {
    ++operations_;
    if (!is_waiting_) {
      schedule();
    }
  }

  void end_operation() override {
    if (--operations_ == 0 && is_waiting_ && is_open()) {
      readiness_->cancel();  // So that run() can return.
    }
  }

  /// Has the executor run a round, even if nothing has happened.
  void schedule() {
    if (is_open() && !std::exchange(is_scheduled_, true)) {
      asio::post(executor(), [self = shared_from_this()] { self->run_round(self->is_scheduled_); });
    }
  }

 private:
  [[nodiscard]] bool is_open() const noexcept { return readiness_.has_value(); }

  void stop_watching() noexcept {
    if (is_open()) {
      readiness_->release();  // The descriptor is the group's.
      readiness_.reset();
    }
  }

  // One round at a time, so that a busy connection leaves room for the executor's other work.
  void run_round(bool& cause) {
    const auto held = lock();
    cause = false;
    const bool found_work = is_open() && group_->progress() != 0;
    if (!is_open()) {
      close();  // If a hook closed the group, the last hooks have yet to run.
      return;
    }
    if (operations_ == 0) {
      return;
    }
    if (found_work || !arm_in_shared_loop(*group_)) {
      schedule();
    } else if (!std::exchange(is_waiting_, true)) {
      readiness_->async_wait(
          asio::posix::descriptor_base::wait_read,
          [self = shared_from_this()](auto /*code*/) { self->run_round(self->is_waiting_); });
    }
  }

  std::function<void()> drop_group_;
  EndpointGroupBase* group_ = nullptr;
  std::optional<asio::posix::stream_descriptor> readiness_;
  std::size_t operations_ = 0;
  bool is_scheduled_ = false;
  bool is_waiting_ = false;
};

/// Closes an execution context's groups when it shuts down. A suspended coroutine often owns the very group
/// that holds its handler, and nothing else would free either.
class AsioDriverService final : public asio::execution_context::service {
 public:
  using key_type = AsioDriverService;
  static inline asio::execution_context::id id;

  explicit AsioDriverService(asio::execution_context& context) : service(context) {}

  void add(const std::shared_ptr<AsioDriver>& driver) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(drivers_, [](const auto& weak) { return weak.expired(); });
    drivers_.push_back(driver);
  }

 private:
  void shutdown() override {
    for (const auto& weak : std::exchange(drivers_, {})) {
      if (const auto driver = weak.lock()) {
        driver->drop();
      }
    }
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<AsioDriver>> drivers_;
};

}  // namespace VERBENA_ASIO_DETAIL
