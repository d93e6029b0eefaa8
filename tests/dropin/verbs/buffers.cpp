// Regions in the memory of ibv_alloc_buf(), which a peer on this host maps.

#include <dlfcn.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>
#include <utility>
#include <vector>

#include "dropin/verbs/manager.hpp"
#include "support/arenas.hpp"
#include "support/kernel_copies.hpp"

namespace verbena::test::ibv {
namespace {

/// The calls are newer than some of the libraries that the tests link with. A buffer's type is the library's
/// own secret, which UndefinedBehaviorSanitizer would take for a mismatch.
template <typename Result, typename... Arguments>
__attribute__((no_sanitize("undefined"))) Result buffer_call(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(::dlsym(RTLD_DEFAULT, name))(arguments...);
}

class Buffers : public ::testing::Test {
 protected:
  static constexpr std::size_t half = std::size_t{64} * 1024;

  void SetUp() override {
    REQUIRE_DROP_IN("the guest's libraries have no ibv_alloc_buf");
    ASSERT_NO_FATAL_FAILURE(allocate_for(ends.b));
    const std::size_t own_arenas = mapped_arenas();
    ASSERT_EQ(write(ends.a.memory(half, 1), 1), IBV_WC_SUCCESS);
    ASSERT_TRUE(eventually([&] { return mapped_arenas() > own_arenas; }));
  }
  void TearDown() override { release(); }

  void allocate_for(const End& owner) {
    release();
    bytes =
        static_cast<std::byte*>(buffer_call<void*>("ibv_alloc_buf", owner.domain.get(), 2 * half, &buffer));
    ASSERT_NE(bytes, nullptr);
    for (std::size_t index = 0; index < regions.size(); ++index) {
      regions.at(index) = owned(buffer_call<ibv_mr*>("ibv_reg_buf_mr", owner.domain.get(), buffer,
                                                     bytes + (index * half), half, all_rights),
                                ibv_dereg_mr);
    }
  }
  void release() {
    for (Owned<ibv_mr>& region : regions) {
      region.reset();
    }
    if (buffer != nullptr) {
      buffer_call<void>("ibv_free_buf", std::exchange(buffer, nullptr));
    }
  }

  [[nodiscard]] std::span<std::byte> part(std::size_t index) const { return {bytes + (index * half), half}; }
  ibv_wc_status write(const Memory& source, std::size_t index) {
    keys.at(index) = regions.at(index) ? regions.at(index)->rkey : keys.at(index);
    ends.a.post(IBV_WR_RDMA_WRITE, source, 0, reinterpret_cast<std::uintptr_t>(part(index).data()),
                keys.at(index));
    return ends.a.next().status;
  }

  /// Starts one of the writers below, on the second region.
  [[nodiscard]] ChildProcess start_writer(const std::string& name, const End& owner) const {
    auto writer = ChildProcess::peer(name, {std::to_string(owner.number()),
                                            std::to_string(reinterpret_cast<std::uintptr_t>(part(1).data())),
                                            std::to_string(regions[1]->rkey), std::to_string(half)});
    owner.connect(static_cast<std::uint32_t>(std::stoul(writer.read_line())));
    writer.write_line("");
    return writer;
  }

  Ends ends;
  End unconnected;
  void* buffer = nullptr;
  std::byte* bytes = nullptr;
  std::array<Owned<ibv_mr>, 2> regions{{{nullptr, nullptr}, {nullptr, nullptr}}};
  std::array<std::uint32_t, 2> keys{};
};

TEST_F(Buffers, ARegionEndsByItselfThoughItsBufferIsMapped) {
  ASSERT_EQ(write(ends.a.memory(half, 2), 1), IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(part(1), 2));
  regions[1].reset();
  ASSERT_EQ(write(ends.a.memory(half, 3), 0), IBV_WC_SUCCESS);
  EXPECT_EQ(write(ends.a.memory(half, 4), 1), IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(has_pattern(part(0), 3));
  EXPECT_TRUE(has_pattern(part(1), 2));
}

TEST_F(Buffers, RequestsThatTheOwnerNeverSeesAdvanceItsPsn) {
  const std::uint32_t before = attributes_of(ends.b.queue_pair.get()).rq_psn;
  const std::uint32_t mtu = 128U << attributes_of(ends.a.queue_pair.get()).path_mtu;
  ASSERT_EQ(write(ends.a.memory(mtu + 1, 2), 1), IBV_WC_SUCCESS);
  ends.a.post(IBV_WR_RDMA_READ, ends.a.memory(std::size_t{3} * mtu), 0,
              reinterpret_cast<std::uintptr_t>(part(1).data()), regions[1]->rkey);
  ASSERT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
  EXPECT_EQ(attributes_of(ends.b.queue_pair.get()).rq_psn, before + 5);
  EXPECT_EQ(attributes_of(ends.a.queue_pair.get()).sq_psn, before + 5);
}

TEST_F(Buffers, ARegionTakesAtomicsAndWritesOfEveryShape) {
  const auto start = reinterpret_cast<std::uintptr_t>(part(1).data());
  const std::uint32_t key = regions[1]->rkey;
  for (const std::size_t size : {1U, 2U, 7U, 8U, 12U, 71U, 72U, 200U, 2056U, 5001U}) {
    std::ranges::fill(part(1), std::byte{0});
    ends.a.post(IBV_WR_RDMA_WRITE, ends.a.memory(size, 2), 0, start + 8, key);
    ASSERT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
    EXPECT_TRUE(has_pattern(part(1).subspan(8, size), 2)) << size;
    EXPECT_EQ(std::ranges::count(part(1).subspan(8 + size, 64), std::byte{0}), 64) << size;
  }
  const Memory& old = ends.a.memory(8, 1);
  const auto atomic = [&](ibv_wr_opcode opcode, std::uint64_t compare_or_add, std::uint64_t swap) {
    ibv_send_wr request{};
    request.opcode = opcode;
    request.send_flags = IBV_SEND_SIGNALED;
    request.wr.atomic = {.remote_addr = start, .compare_add = compare_or_add, .swap = swap, .rkey = key};
    EXPECT_EQ(ends.a.try_post(request, {{old.address(), 8, old.region->lkey}}), 0);
    EXPECT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
    return *reinterpret_cast<const std::uint64_t*>(&old.bytes[0]);
  };
  EXPECT_EQ(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 5, 0), 0U);
  EXPECT_EQ(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 4, 9), 5U);
  EXPECT_EQ(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 5, 7), 5U);
  EXPECT_EQ(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0), 7U);
}

/// Has this process held when it first touches the page at `trap`, until a line comes.
void hold_at(void* trap) {
  static std::atomic<void*> page = nullptr;
  page = trap;
  // The system call itself, since the device would hear of mprotect() and keep clear of the page.
  struct sigaction action{};
  action.sa_handler = [](int) {
    ::syscall(SYS_mprotect, page.load(), 1, PROT_READ | PROT_WRITE);
    tell_parent("held");
    hear_parent();
  };
  ASSERT_EQ(::sigaction(SIGSEGV, &action, nullptr), 0);
  ASSERT_EQ(::syscall(SYS_mprotect, trap, 1, PROT_NONE), 0);
}

/// The other end of Buffers::start_writer(). Once it is made, it has mapped the region.
struct Writer {
  explicit Writer(const std::vector<std::string>& arguments)
      : address(std::stoul(arguments.at(1))),
        key(static_cast<std::uint32_t>(std::stoul(arguments.at(2)))),
        size(std::stoul(arguments.at(3))) {
    end.connect(static_cast<std::uint32_t>(std::stoul(arguments.at(0))));
    tell_parent(std::to_string(end.number()));
    hear_parent();
    const Memory& first = end.memory(size, 1);
    EXPECT_TRUE(eventually([&] { return write(first) == IBV_WC_SUCCESS && mapped_arenas() != 0; }));
  }

  [[nodiscard]] ibv_wc_status write(const Memory& source) const {
    end.post(IBV_WR_RDMA_WRITE, source, 0, address, key);
    return end.next().status;
  }

  std::uint64_t address;
  std::uint32_t key;
  std::size_t size;
  End end;
};

VERBENA_PEER(writer_that_is_held_in_its_copy) {
  Writer writer(arguments);
  const std::size_t size = writer.size;
  Memory& second = writer.end.memory(size, 2);
  void* middle = &second.bytes[size / 4];
  std::size_t room = size / 2;
  hold_at(std::align(static_cast<std::size_t>(::getpagesize()), 1, middle, room));
  EXPECT_EQ(writer.write(second), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Buffers, ARegionEndsUnderAWriterThatIsStoppedInItsCopy) {
  if (under_thread_sanitizer()) {
    GTEST_SKIP() << "the writer talks to its parent from a signal handler";
  }
  const End& owner = unconnected;
  ASSERT_NO_FATAL_FAILURE(allocate_for(owner));
  auto writer = start_writer("writer_that_is_held_in_its_copy", owner);
  ASSERT_EQ(writer.read_line(), "held");
  writer.stop();
  if (has_restartable_sequences()) {
    EXPECT_TRUE(has_pattern(part(1).first(half / 8), 2));  // So it does write to its own mapping.
  }
  ASSERT_EQ(ibv_dereg_mr(regions[1].release()), 0);
  std::ranges::fill(part(1), std::byte{7});
  writer.signal(SIGCONT);
  writer.write_line("");
  EXPECT_EQ(writer.wait(), 0);
  EXPECT_EQ(std::ranges::count(part(1), std::byte{7}), half);
}

VERBENA_PEER(writer_that_never_rests) {
  Writer writer(arguments);
  const Memory& source = writer.end.memory(writer.size, 2);
  tell_parent("writing");
  while (writer.write(source) == IBV_WC_SUCCESS) {
  }
}

/// The last thread of a child to stop is shown as stopped while it tells its parent, and only then leaves the
/// CPU. This gives it so many listeners to tell that the moment lasts long enough for a deregistration.
class SlowStops {
 public:
  SlowStops() {
    constexpr std::size_t count = 40;  // With many more, the scheduler takes the CPU away afterwards.
    ::sched_getaffinity(0, sizeof cpus_, &cpus_);
    sigset_t child{};
    sigaddset(&child, SIGCHLD);
    ::pthread_sigmask(SIG_BLOCK, &child, &mask_);
    for (std::size_t index = 0; index < count; ++index) {
      signals_.push_back(::signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK));
    }
    for (std::size_t index = 0; index < count; ++index) {
      sets_.push_back(::epoll_create1(EPOLL_CLOEXEC));
      for (const int signal : signals_) {
        epoll_event event{.events = EPOLLIN, .data = {}};
        ::epoll_ctl(sets_.back(), EPOLL_CTL_ADD, signal, &event);
      }
    }
  }
  SlowStops(const SlowStops&) = delete;
  SlowStops& operator=(const SlowStops&) = delete;
  ~SlowStops() {
    std::ranges::for_each(sets_, ::close);
    std::ranges::for_each(signals_, ::close);
    ::pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
    ::sched_setaffinity(0, sizeof cpus_, &cpus_);
  }

  /// Returns as soon as the first thread of `child` is shown as stopped. That one is kept off this CPU.
  void stop(pid_t child) const {
    signalfd_siginfo earlier{};
    std::ignore = ::read(signals_.front(), &earlier, sizeof earlier);  // Nobody is told of a second one.
    const std::string threads = "/proc/" + std::to_string(child) + "/task/";
    cpu_set_t here{};
    cpu_set_t elsewhere = cpus_;
    CPU_SET(static_cast<std::size_t>(::sched_getcpu()), &here);
    CPU_XOR(&elsewhere, &elsewhere, &here);
    ::sched_setaffinity(0, sizeof here, &here);
    pid_t other = child;
    for (const auto& entry : std::filesystem::directory_iterator(threads)) {
      const pid_t thread = std::stoi(entry.path().filename());
      ::sched_setaffinity(thread, sizeof here, thread == child ? &elsewhere : &here);
      other = thread == child ? other : thread;
    }
    std::this_thread::sleep_for(2ms);  // So that both threads are likely to have a CPU at once.
    ::tgkill(child, other, SIGSTOP);   // The thread that takes the signal stops first.
    std::string status;
    for (const Deadline end = Clock::now() + patience;
         status.find(") T") == std::string::npos && Clock::now() < end;) {
      std::getline(std::ifstream(threads + std::to_string(child) + "/stat"), status);
    }
  }

 private:
  sigset_t mask_{};
  cpu_set_t cpus_{};
  std::vector<int> signals_;
  std::vector<int> sets_;
};

// A thread that is continued before it has left the CPU goes on with its restartable sequence.
TEST_F(Buffers, ARegionEndsUnderAWriterThatIsContinuedAsItStops) {
  if (!has_restartable_sequences()) {
    GTEST_SKIP() << "it needs restartable sequences, which a sanitizer's build does without";
  }
  const SlowStops stops;
  for (int round = 0; round < 30; ++round) {
    const End owner;
    ASSERT_NO_FATAL_FAILURE(allocate_for(owner));
    auto writer = start_writer("writer_that_never_rests", owner);
    EXPECT_EQ(writer.read_line(), "writing");
    stops.stop(writer.pid());
    regions[1].reset();
    std::memset(part(1).data(), 7, half);
    writer.signal(SIGCONT);
    EXPECT_EQ(writer.wait(), 0);
    EXPECT_EQ(std::ranges::count(part(1), std::byte{7}), half) << "in round " << round;
    release();
  }
}

}  // namespace
}  // namespace verbena::test::ibv
