// On one host, reads and writes need no thread of their target's, and still keep every promise about memory.

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <list>
#include <set>
#include <thread>

#include "support/kernel_copies.hpp"
#include "support/verbs/remote_end.hpp"
#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

class StoppedTarget : public TargetTest {
 protected:
  void SetUp() override {
    TargetTest::SetUp();
    if (!IsSkipped() && (!target().uses(Transport::shm) || !kernel_copies_between_processes())) {
      GTEST_SKIP() << needs_kernel_copies;
    }
  }
};
VERBENA_ON_EVERY_TARGET(StoppedTarget);

/// Writes pattern `seed` over all of the other end's memory, in pieces that are all under way at once, and
/// reads it back.
void write_and_read_back(RemoteEnd& remote, std::size_t piece, std::uint64_t seed, WaitMode mode) {
  const std::size_t size = remote.memory.length;
  const MemoryRegion source = remote.local.pattern(size, seed);
  const MemoryRegion sink = remote.local.memory(size);
  for (std::size_t offset = 0; offset < size; offset += piece) {
    remote.local.post(write(source.slice(offset, piece), remote.memory.slice(offset, piece)));
  }
  remote.local.post(read(sink, remote.memory).signaled().with_id(seed));
  ASSERT_EQ(next_completion(remote.local.sends, mode), succeeded(seed));
  EXPECT_TRUE(has_pattern(sink.bytes(), seed));
}

// A target that has just polled is believed to watch its ring, so what goes there has to be taken back.
TEST_P(StoppedTarget, IsReadAndWrittenWhateverItWasDoing) {
  const std::vector<std::pair<std::size_t, std::size_t>> shapes{
      {8, 1}, {8, 100}, {5000, 50}, {3 * mib + 8, 1}};
  for (const Placement placement : placements) {
    for (const std::string doing : {"sleep", "keep-polling"}) {
      for (const auto& [piece, count] : shapes) {
        SCOPED_TRACE(doing + ", pieces of " + std::to_string(piece));
        RemoteEnd remote(target(), placement, piece * count);
        remote.order(doing);
        remote.process.stop();
        write_and_read_back(remote, piece, 2, count == 100 ? WaitMode::sleep : WaitMode::spin);
        write_and_read_back(remote, piece, 3, WaitMode::spin_then_sleep);
        // Once it runs again, it must not carry out what was taken back.
        remote.process.signal(SIGCONT);
        remote.order("receive");
        remote.local.run(send({}));
        remote.order("expect 3");
      }
    }
  }
}

TEST_P(StoppedTarget, StillGivesTheVerdictOnABadRequest) {
  RemoteEnd remote(target(), Placement::ordinary, 100);
  const MemoryRegion source = remote.local.pattern(100, 2);
  remote.local.run(read(remote.local.memory(100), remote.memory));
  remote.process.stop();
  RemoteBuffer beyond = remote.memory;
  ++beyond.address;
  remote.local.post(write(source, beyond).signaled());
  EXPECT_TRUE(stays_empty(remote.local.sends));
  remote.process.signal(SIGCONT);
  EXPECT_EQ(remote.local.next_send(), failed(0, CompletionStatus::remote_access_error));
  remote.order("expect 1");
}

// The two ways alternate many times, as the target comes and goes.
TEST_P(StoppedTarget, WritesKeepTheirOrderAsItComesAndGoes) {
  RemoteEnd remote(target(), Placement::ordinary, 64 * 512);
  for (std::uint64_t seed = 2; seed < 100; ++seed) {
    remote.order(seed % 2 == 0 ? "keep-polling" : "compute");
    write_and_read_back(remote, 512, seed, WaitMode::spin_then_sleep);
  }
  remote.order("expect 99");
}

constexpr std::size_t owned_size = 4096;

/// Zeros, at an address that is the same after exec. Every sanitizer leaves it free, and no loader chooses
/// it.
std::span<std::byte> map_owned() {
  void* const start = ::mmap(reinterpret_cast<void*>(0x7000'0000), owned_size, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
  return {static_cast<std::byte*>(start), start != MAP_FAILED ? owned_size : 0};
}

/// Puts the memory to another use, which no request may see or disturb.
void report_whether_untouched(std::span<std::byte> bytes) {
  std::ranges::fill(bytes, std::byte{7});
  tell_parent("withdrawn");
  hear_parent();
  tell_parent(std::ranges::count(bytes, std::byte{7}) == owned_size ? "untouched" : "written, or not mapped");
}

VERBENA_PEER(heir_of_an_owner) { report_whether_untouched(map_owned()); }

VERBENA_PEER(owner_that_withdraws) {
  const Listener listener(Target::parse(arguments.at(0)));
  tell_parent(std::to_string(listener.port()));
  const Side side = listener.accept();
  const std::span<std::byte> bytes = map_owned();
  MemoryRegion region = side.domain.register_memory(bytes, {.access = Access::all});
  tell_parent(to_line(region.remote()));
  const std::string how = hear_parent();
  if (how == "deregister with no descriptor left") {
    const SoftLimit none(RLIMIT_NOFILE, 0);
    region.deregister();
  } else if (how == "deregister") {
    region.deregister();
  } else if (how == "close") {
    static_cast<void>(side.id.close());
  } else {
    become_peer("heir_of_an_owner");
  }
  report_whether_untouched(bytes);
}

VERBENA_PEER(initiator_of_one_request) {
  Side side = Side::dial(Target::parse(arguments.at(0)), port_from_line(arguments.at(1)));
  const MemoryRegion own = side.pattern(owned_size, 1);
  const RemoteBuffer place = remote_from_line(hear_parent());
  // After these it knows that the owner is not watching its ring, and has looked the key up.
  side.run(read(side.memory(owned_size), place));
  side.run(read(side.memory(owned_size), place));
  tell_parent("ready");
  side.post((hear_parent() == "write" ? write(own, place) : read(own, place)).signaled());
  tell_parent(side.next_send().is_success() ? "success"
              : has_pattern(own.bytes(), 1) ? "failure"
                                            : "failure, with bytes");
}

/// Holds the first thread of `process` as a debugger would, once `start` has made it enter a call that copies
/// between processes.
void stop_at_its_copy(pid_t process, const std::function<void()>& start) {
  const std::set<std::uint64_t> copies{SYS_process_vm_writev, SYS_process_vm_readv, SYS_pread64};
  const auto wait_for_stop = [process] {
    int status = 0;
    return eventually([&] { return ::waitpid(process, &status, WNOHANG | __WALL) == process; }) &&
           WIFSTOPPED(status);
  };
  ASSERT_EQ(::ptrace(PTRACE_SEIZE, process, nullptr, PTRACE_O_TRACESYSGOOD), 0);
  ASSERT_EQ(::ptrace(PTRACE_INTERRUPT, process, nullptr, nullptr), 0);
  ASSERT_TRUE(wait_for_stop());
  start();
  for (__ptrace_syscall_info call{};
       call.op != PTRACE_SYSCALL_INFO_ENTRY || !copies.contains(call.entry.nr);) {
    ASSERT_EQ(::ptrace(PTRACE_SYSCALL, process, nullptr, nullptr), 0);
    ASSERT_TRUE(wait_for_stop());
    ASSERT_GT(::ptrace(PTRACE_GET_SYSCALL_INFO, process, sizeof call, &call), 0);
  }
}

/// Stops an initiator between its checks and its copy, and has the owner withdraw the memory in each way.
void expect_nothing_late(const Target& target, const std::string& request) {
  for (const std::string how : {"deregister", "deregister with no descriptor left", "close", "exec"}) {
    if (under_sanitizer() && how.ends_with("left")) {
      continue;  // UndefinedBehaviorSanitizer needs a pipe to check a virtual call.
    }
    SCOPED_TRACE(how);
    auto owner = ChildProcess::peer("owner_that_withdraws", {target.to_string()});
    auto initiator = ChildProcess::peer("initiator_of_one_request", {target.to_string(), owner.read_line()});
    const std::string memory = owner.read_line();
    owner.stop();
    initiator.write_line(memory);
    ASSERT_EQ(initiator.read_line(), "ready");
    ASSERT_NO_FATAL_FAILURE(stop_at_its_copy(initiator.pid(), [&] { initiator.write_line(request); }));
    owner.signal(SIGCONT);
    owner.write_line(how);
    EXPECT_EQ(owner.read_line(), "withdrawn");
    ASSERT_EQ(::ptrace(PTRACE_DETACH, initiator.pid(), nullptr, nullptr), 0);
    EXPECT_EQ(initiator.read_line(), "failure");
    owner.write_line("look");
    EXPECT_EQ(owner.read_line(), "untouched");
  }
}

TEST_P(StoppedTarget, AWriterThatIsStoppedAfterItsChecksWritesNothingLate) {
  expect_nothing_late(target(), "write");
}

TEST_P(StoppedTarget, AReaderThatIsStoppedAfterItsChecksSeesNothingLate) {
  expect_nothing_late(target(), "read");
}

/// Until the descriptor is closed, whoever touches those fresh pages sleeps, even the kernel. It is -1
/// without the right to do that.
int withhold_pages(void* start, std::size_t size) {
  const auto faults = static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK));
  uffdio_api version{.api = UFFD_API, .features = 0, .ioctls = 0};
  uffdio_register pages{.range = {.start = reinterpret_cast<std::uintptr_t>(start), .len = size},
                        .mode = UFFDIO_REGISTER_MODE_MISSING,
                        .ioctls = 0};
  return ::ioctl(faults, UFFDIO_API, &version) == 0 && ::ioctl(faults, UFFDIO_REGISTER, &pages) == 0 ? faults
                                                                                                     : -1;
}

VERBENA_PEER(writer_whose_source_is_slow) {
  constexpr std::size_t size = 4 * mib;  // Registering touches the pages of a small region.
  Side side = Side::dial(Target::parse(arguments.at(0)), port_from_line(arguments.at(1)));
  void* const start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const MemoryRegion source = side.domain.register_memory(std::span(static_cast<std::byte*>(start), size));
  const RemoteBuffer place = remote_from_line(hear_parent());
  side.run(read(side.memory(owned_size), place));
  side.run(read(side.memory(owned_size), place));
  const int faults = withhold_pages(start, size);
  if (faults < 0) {
    return tell_parent("refused");
  }
  std::thread writer([&] { side.post(write(source.slice(0, owned_size), place)); });
  tell_parent(is_readable(faults, patience) ? "held" : "not held");
  hear_parent();
  ::close(faults);
  writer.join();
  tell_parent("done");
}

// Such a thread sleeps as a stopped one does, but in the middle of the kernel's copy, which it will finish.
TEST_P(StoppedTarget, AWriterThatWaitsForAPageOfItsSourceWritesNothingLate) {
  auto owner = ChildProcess::peer("owner_that_withdraws", {target().to_string()});
  auto writer = ChildProcess::peer("writer_whose_source_is_slow", {target().to_string(), owner.read_line()});
  const std::string memory = owner.read_line();
  owner.stop();
  writer.write_line(memory);
  const std::string news = writer.read_line();
  if (news == "refused") {
    GTEST_SKIP() << "it needs the right to handle the kernel's page faults with userfaultfd";
  }
  ASSERT_EQ(news, "held");
  owner.signal(SIGCONT);
  owner.write_line("deregister");
  std::this_thread::sleep_for(2 * a_moment);  // For the owner to go wrong in. Nothing shows that it waits.
  writer.write_line("go on");
  EXPECT_EQ(writer.read_line(), "done");
  EXPECT_EQ(owner.read_line(), "withdrawn");
  owner.write_line("look");
  EXPECT_EQ(owner.read_line(), "untouched");
}

TEST_P(StoppedTarget, ShortReadsOfManyTargetsTakeFewDescriptorsAndGiveThemBack) {
  const auto memory_files = [] {
    return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"), [](const auto& entry) {
      std::error_code closed_since;
      return std::filesystem::read_symlink(entry, closed_since).filename() == "mem";
    });
  };
  std::list<RemoteEnd> remotes;
  while (remotes.size() < 10) {
    RemoteEnd& remote = remotes.emplace_back(target(), Placement::ordinary, 100);
    remote.process.stop();
    write_and_read_back(remote, 100, remotes.size() + 1, WaitMode::spin_then_sleep);
    remote.process.signal(SIGCONT);
  }
  EXPECT_EQ(memory_files(), 8);
  remotes.clear();
  EXPECT_TRUE(eventually([&] { return memory_files() == 0; }));
}

// A gate anywhere else could lie where the heir of this process has memory of its own.
VERBENA_PEER(owner_with_no_room_for_gates) {
  void* const start = reinterpret_cast<void*>(0x3000'0000'0000);
  const bool is_taken =
      ::mmap(start, 0x2000'0000'0000, PROT_NONE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0) == start;
  const Listener listener(Target::parse(arguments.at(0)));
  tell_parent(is_taken ? std::to_string(listener.port()) : "");
  Side side = listener.accept({.placement = Placement::ordinary});
  tell_parent(to_line(side.pattern(100, 1).remote()));
  hear_parent();
}

TEST_P(StoppedTarget, OneWithNoRoomForItsGatesIsServedThroughTheRing) {
  auto owner = ChildProcess::peer("owner_with_no_room_for_gates", {target().to_string()});
  const std::string port = owner.read_line();
  if (port.empty()) {
    GTEST_SKIP() << "it needs 32 TiB of free address space";
  }
  Side side = Side::dial(target(), port_from_line(port));
  const RemoteBuffer place = remote_from_line(owner.read_line());
  const MemoryRegion sink = side.memory(100);
  owner.stop();
  side.post(read(sink, place).signaled());
  EXPECT_TRUE(stays_empty(side.sends));
  owner.signal(SIGCONT);
  EXPECT_EQ(side.next_send(), succeeded(0));
  EXPECT_TRUE(has_pattern(sink.bytes(), 1));
}

// The other process's number means nothing here, or means another process.
VERBENA_PEER(end_in_a_pid_namespace) {
  ASSERT_EQ(::unshare(CLONE_NEWPID), 0);
  const pid_t child = ::fork();
  if (child == 0) {
    Side side = Side::dial(Target::parse(arguments.at(0)), port_from_line(arguments.at(1)),
                           {.placement = Placement::ordinary});
    tell_parent(to_line(side.pattern(100, 2).remote()));
    side.run(write(side.pattern(100, 1), remote_from_line(hear_parent())));
    tell_parent("done");
    hear_parent();
    ::_exit(0);
  }
  ::waitpid(child, nullptr, 0);
  ::_exit(0);  // No thread can start here any more, and a leak checker needs one.
}

TEST_P(StoppedTarget, AnEndInAnotherPidNamespaceIsServedThroughTheRing) {
  if (ChildProcess::fork([] { ::_exit(::unshare(CLONE_NEWPID)); }).wait() != 0) {
    GTEST_SKIP() << "it needs the right to make a PID namespace";
  }
  const Listener listener(target());
  auto other =
      ChildProcess::peer("end_in_a_pid_namespace", {target().to_string(), std::to_string(listener.port())});
  Side side = listener.accept({.placement = Placement::ordinary});
  const MemoryRegion place = side.memory(100);
  side.run(read(place, remote_from_line(other.read_line())));
  EXPECT_TRUE(has_pattern(place.bytes(), 2));
  other.write_line(to_line(place.remote()));
  EXPECT_EQ(other.read_line(), "done");
  EXPECT_TRUE(has_pattern(place.bytes(), 1));
}

}  // namespace
}  // namespace verbena::test
