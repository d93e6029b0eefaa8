#pragma once

#include <utility>

namespace verbena::base {

/// Runs `action`, which must not throw, at the end of the scope. To undo a step only if a later one throws,
/// dismiss() it after the last.
template <typename Action>
class ScopeExit {
 public:
  explicit ScopeExit(Action action) noexcept : action_(std::move(action)) {}
  ScopeExit(const ScopeExit&) = delete;
  ScopeExit& operator=(const ScopeExit&) = delete;
  ~ScopeExit() {
    if (is_due_) {
      action_();
    }
  }

  void dismiss() noexcept { is_due_ = false; }

 private:
  Action action_;
  bool is_due_ = true;
};

}  // namespace verbena::base
