#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

// A forked child has the parent's objects but none of its threads, and any lock may be held for ever. So the
// child never touches an inherited object: calls on one fail as closed, and its destructor does not run.

#include "base/cancellation.hpp"

namespace verbena::base {

/// How many forks lie between the first process and this one. Written only in a child that has one thread.
[[gnu::visibility("hidden")]] extern std::uint32_t
    fork_generation;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

/// Starts to count forks, and returns fork_generation.
std::uint32_t watch_forks() noexcept;

struct ForkBlock {
  CancellationGuard no_cancel;
  std::scoped_lock<std::recursive_mutex> lock;
};

/// Holds fork() and cancellation off. It guards the few process-wide tables that a child goes on using, and
/// may be nested.
[[nodiscard]] ForkBlock block_forks() noexcept;

/// Has `action` run in every child, before fork() returns there.
void on_fork_in_child(void (*action)() noexcept) noexcept;

/// Has `before` and `after` run around every fork, under block_forks(). There is room for one such pair.
void on_fork_in_parent(void (*before)() noexcept, void (*after)() noexcept) noexcept;

/// Remembers which process made an object.
class ProcessStamp {
 public:
  [[nodiscard]] bool is_inherited() const noexcept { return generation_ != fork_generation; }

 private:
  std::uint32_t generation_ = watch_forks();
};

/// `std::make_shared` for an object that a forked child must leave alone.
template <typename Object, typename... Args>
std::shared_ptr<Object> make_owned(Args&&... args) {
  return {new Object(std::forward<Args>(args)...), [stamp = ProcessStamp()](Object* object) {
            if (!stamp.is_inherited()) {
              delete object;
            }
          }};
}

/// The process's one `Object`, made on first use and anew after a fork. It is never destroyed, so that the
/// process may exit while threads use it. If the constructor throws, the next call tries again.
template <typename Object>
Object& per_process() {
  struct Instance {
    ProcessStamp stamp;
    Instance* inherited;  // Keeps the parent's reachable, for leak checkers.
    std::mutex mutex{};
    std::atomic<Object*> object = nullptr;
  };
  static std::atomic<Instance*> current = nullptr;

  Instance* instance = current.load(std::memory_order_acquire);
  if (instance == nullptr || instance->stamp.is_inherited()) {
    auto fresh = std::unique_ptr<Instance>(new Instance{.stamp = {}, .inherited = instance});
    if (current.compare_exchange_strong(instance, fresh.get(), std::memory_order_acq_rel)) {
      instance = fresh.release();
    }
  }
  if (Object* object = instance->object.load(std::memory_order_acquire)) {
    return *object;
  }
  const std::scoped_lock lock(instance->mutex);
  if (instance->object.load(std::memory_order_relaxed) == nullptr) {
    instance->object.store(new Object(), std::memory_order_release);
  }
  return *instance->object.load(std::memory_order_relaxed);
}

}  // namespace verbena::base
