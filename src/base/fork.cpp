#include "base/fork.hpp"

#include <pthread.h>

#include <array>
#include <span>

#include "base/immortal.hpp"

namespace verbena::base {
namespace {

struct ForkState {
  std::recursive_mutex mutex;
  std::array<void (*)() noexcept, 8> child_actions{};  // Each table of the library's adds one, once.
  std::size_t child_action_count = 0;
  void (*before)() noexcept = []() noexcept {};
  void (*after_in_parent)() noexcept = []() noexcept {};
};

ForkState& fork_state();

void before_fork() {
  fork_state().mutex.lock();
  fork_state().before();
}

void after_fork_in_parent() {
  fork_state().after_in_parent();
  fork_state().mutex.unlock();
}

void after_fork_in_child() {
  ForkState& state = fork_state();
  // The child's thread has a new id, so it cannot unlock what the parent's thread locked.
  std::construct_at(&state.mutex);
  ++fork_generation;
  for (const auto action : std::span(state.child_actions).first(state.child_action_count)) {
    action();
  }
}

ForkState& fork_state() {
  static Immortal<ForkState> state;
  [[maybe_unused]] static const int registered =
      ::pthread_atfork(&before_fork, &after_fork_in_parent, &after_fork_in_child);
  return state.object;
}

}  // namespace

std::uint32_t fork_generation = 0;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

std::uint32_t watch_forks() noexcept {
  fork_state();
  return fork_generation;
}

std::unique_lock<std::recursive_mutex> block_forks() noexcept { return std::unique_lock(fork_state().mutex); }

void on_fork_in_parent(void (*before)() noexcept, void (*after)() noexcept) noexcept {
  const auto no_forks = block_forks();
  fork_state().before = before;
  fork_state().after_in_parent = after;
}

void on_fork_in_child(void (*action)() noexcept) noexcept {
  const auto no_forks = block_forks();
  ForkState& state = fork_state();
  state.child_actions.at(state.child_action_count++) = action;
}

}  // namespace verbena::base
