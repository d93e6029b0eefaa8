#pragma once

#include <pthread.h>

#include <optional>

#include "base/fork.hpp"

namespace verbena::base {

/// Something that threads do as they end. Make it `static constinit`.
class ThreadExitAction {
 public:
  constexpr explicit ThreadExitAction(void (*action)(void*)) noexcept : action_(action) {}

  /// For the calling thread.
  void schedule() noexcept {
    const auto no_forks = block_forks();
    if (pthread_key_t key{}; !key_ && ::pthread_key_create(&key, action_) == 0) {
      key_ = key;
    }
    if (key_) {
      ::pthread_setspecific(*key_, this);
    }
  }

 private:
  void (*action_)(void*);
  std::optional<pthread_key_t> key_;
};

}  // namespace verbena::base
