// A debugger's watchpoint stops a target in the middle of a read or write that it is carrying out itself.

#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <optional>
#include <thread>

#include "support/kernel_copies.hpp"
#include "support/verbs/remote_end.hpp"
#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

/// Stops the first thread of a process just after it has read or written one byte.
class Watchpoint {
 public:
  Watchpoint(pid_t process, [[maybe_unused]] std::uint64_t address) : process_(process) {
#ifdef __x86_64__
    constexpr std::uint64_t first_on_any_access = 0x30001;
    is_set_ = ::ptrace(PTRACE_SEIZE, process, nullptr, nullptr) == 0 &&
              ::ptrace(PTRACE_INTERRUPT, process, nullptr, nullptr) == 0 &&
              eventually([this] { return has_stopped(); }) && set_register(0, address) &&
              set_register(7, first_on_any_access) && ::ptrace(PTRACE_CONT, process, nullptr, nullptr) == 0;
    has_stopped_ = false;
#endif
  }

  [[nodiscard]] bool is_set() const { return is_set_; }
  bool has_stopped() {
    int status = 0;
    return has_stopped_ = has_stopped_ || ::waitpid(process_, &status, WNOHANG | __WALL) == process_;
  }
  [[nodiscard]] bool let_go() const {
    return set_register(7, 0) && ::ptrace(PTRACE_DETACH, process_, nullptr, nullptr) == 0;
  }

 private:
  [[nodiscard]] bool set_register([[maybe_unused]] std::size_t index,
                                  [[maybe_unused]] std::uint64_t value) const {
#ifdef __x86_64__
    return ::ptrace(PTRACE_POKEUSER, process_, offsetof(user, u_debugreg) + (8 * index), value) == 0;
#else
    return false;
#endif
  }

  pid_t process_;
  bool is_set_ = false;
  bool has_stopped_ = false;
};

class InterruptedTarget : public TargetTest {
 protected:
  static constexpr std::size_t size = 100'000;  // Several frames.

  void SetUp() override {
    TargetTest::SetUp();
    if (IsSkipped()) {
      return;
    }
    if (!target().uses(Transport::shm) || !kernel_copies_between_processes()) {
      GTEST_SKIP() << needs_kernel_copies;
    }
    if (!has_restartable_sequences()) {
      GTEST_SKIP() << "it needs restartable sequences, which a sanitizer's build does without";
    }
    remote_.emplace(target(), Placement::ordinary, size);
    remote_->order("keep-polling");
  }

  [[nodiscard]] bool watch(std::size_t offset) {
    return watchpoint_.emplace(remote_->process.pid(), remote_->memory.address + offset).is_set();
  }
  bool has_completed() {
    for (const WorkCompletion& completion : drain(remote_->local.sends)) {
      EXPECT_TRUE(completion.is_success());
      --outstanding_;
    }
    return outstanding_ == 0;
  }
  /// Posts `request` until it is the target's polling thread that carries it out. A message in front of it
  /// brings that thread back to a link that it has parked.
  [[nodiscard]] bool interrupt(const SendRequest& request) {
    for (const Deadline end = Clock::now() + patience; Clock::now() < end;) {
      const bool is_idle = has_completed();
      if (watchpoint_->has_stopped()) {
        return true;
      }
      if (is_idle) {
        remote_->order("receive");
        remote_->order("keep-polling");
        remote_->local.post({send({}), request.signaled()});
        ++outstanding_;
      }
    }
    return false;
  }
  [[nodiscard]] bool completes() {
    return eventually([this] { return has_completed(); });
  }
  /// Nothing that the target does when it goes on may disturb what has been written and read since.
  void overwrite_and_go_on() {
    Side& local = remote_->local;
    const MemoryRegion sink = local.memory(size);
    local.run(write(local.pattern(size, 3), remote_->memory));
    local.run(read(sink, remote_->memory));
    EXPECT_TRUE(has_pattern(sink.bytes(), 3));
    ASSERT_TRUE(watchpoint_->let_go());
    remote_->order("receive");
    local.run(send({}));
    remote_->order("expect 3");
    remote_->order("keep-polling");
    for (int round = 0; round < 200; ++round) {  // By then the ring is in use again.
      local.run(read(sink, remote_->memory));
    }
    EXPECT_TRUE(has_pattern(sink.bytes(), 3));
    EXPECT_EQ(remote_->process.wait(), 0);
  }

  static constexpr const char* needs_watchpoint = "it needs the processor's debug registers";

  std::optional<RemoteEnd> remote_;
  std::optional<Watchpoint> watchpoint_;
  std::size_t outstanding_ = 0;
};
VERBENA_ON_EVERY_TARGET(InterruptedTarget);

TEST_P(InterruptedTarget, AWriteCompletesAndNoneOfItLandsLate) {
  if (!watch(size / 2)) {
    GTEST_SKIP() << needs_watchpoint;
  }
  ASSERT_TRUE(interrupt(write(remote_->local.pattern(size, 2), remote_->memory)));
  ASSERT_TRUE(completes());
  const MemoryRegion sink = remote_->local.memory(size);
  remote_->local.run(read(sink, remote_->memory));
  EXPECT_TRUE(has_pattern(sink.bytes(), 2));
  overwrite_and_go_on();
}

TEST_P(InterruptedTarget, AWriteWhoseLastWordHasJustLandedCompletesAndIsNotRepeated) {
  if (!watch(7)) {
    GTEST_SKIP() << needs_watchpoint;
  }
  const RemoteBuffer flag = remote_->memory.slice(0, 8);
  ASSERT_TRUE(interrupt(write(remote_->local.pattern(8, 2), flag)));
  // Another of its threads may have seen the flag, and reset it.
  ASSERT_EQ(::ptrace(PTRACE_POKEDATA, remote_->process.pid(), flag.address, nullptr), 0);
  ASSERT_TRUE(completes());
  const MemoryRegion sink = remote_->local.pattern(8, 1);
  remote_->local.run(read(sink, flag));
  EXPECT_EQ(load_word(sink), 0U);
  overwrite_and_go_on();
}

TEST_P(InterruptedTarget, AReadCompletesAndIsNotAnsweredAgain) {
  if (!watch(size / 2)) {
    GTEST_SKIP() << needs_watchpoint;
  }
  const MemoryRegion sink = remote_->local.memory(size);
  ASSERT_TRUE(interrupt(read(sink, remote_->memory)));
  ASSERT_TRUE(completes());
  EXPECT_TRUE(has_pattern(sink.bytes(), 1));
  overwrite_and_go_on();
}

// Each stop finds the target at another instruction, and each write to a word is followed by a later one.
TEST_P(InterruptedTarget, AStreamOfWritesGoesOnWhereverItIsStopped) {
  constexpr std::size_t words = 32;
  Side& local = remote_->local;
  const MemoryRegion source = local.memory(8 * words);
  const MemoryRegion sink = local.memory(8 * words);
  std::uint64_t round = 0;
  const auto write_all = [&] {
    ++round;
    for (std::size_t at = 0; at < 8 * words; at += 8) {
      store_word(source, round, at);
      local.post(write(source.slice(at, 8), remote_->memory.slice(at, 8)));
    }
    local.run(read(sink, remote_->memory.slice(0, 8 * words)));
    return std::ranges::equal(sink.bytes(), source.bytes());
  };
  for (int stops = 0; stops < 4; ++stops) {
    std::atomic<bool> is_stopped = false;
    const std::jthread stopper([&] {
      std::this_thread::sleep_for(5ms);
      remote_->process.stop();
      is_stopped = true;
    });
    while (!is_stopped) {
      ASSERT_TRUE(write_all());
    }
    ASSERT_TRUE(write_all());
    remote_->process.signal(SIGCONT);
  }
}

}  // namespace
}  // namespace verbena::test
