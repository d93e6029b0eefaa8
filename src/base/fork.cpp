#include "base/fork.hpp"

#include <pthread.h>

#include <vector>

namespace verbena::base {
namespace {

struct ForkState {
  std::recursive_mutex mutex;
  std::vector<void (*)() noexcept> child_actions;
};

ForkState& fork_state();

void before_fork() { fork_state().mutex.lock(); }

void after_fork_in_parent() { fork_state().mutex.unlock(); }

void after_fork_in_child() {
  ForkState& state = fork_state();
  // The child's thread has a new id, so it cannot unlock what the parent's thread locked.
  std::construct_at(&state.mutex);
  ++fork_generation;
  for (const auto action : state.child_actions) {
    action();
  }
}

ForkState& fork_state() {
  static ForkState& state = *[] {
    auto* created = new ForkState;
    ::pthread_atfork(&before_fork, &after_fork_in_parent, &after_fork_in_child);
    return created;
  }();
  return state;
}

}  // namespace

std::uint32_t fork_generation = 0;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

std::uint32_t watch_forks() noexcept {
  fork_state();
  return fork_generation;
}

std::unique_lock<std::recursive_mutex> block_forks() noexcept { return std::unique_lock(fork_state().mutex); }

void on_fork_in_child(void (*action)() noexcept) {
  const auto no_forks = block_forks();
  fork_state().child_actions.push_back(action);
}

}  // namespace verbena::base
