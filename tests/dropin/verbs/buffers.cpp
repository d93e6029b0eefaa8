// Regions in the memory of ibv_alloc_buf(), which a peer on this host maps.

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>

#include "dropin/verbs/fixture.hpp"
#include "support/arenas.hpp"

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
    bytes =
        static_cast<std::byte*>(buffer_call<void*>("ibv_alloc_buf", ends.b.domain.get(), 2 * half, &buffer));
    ASSERT_NE(bytes, nullptr);
    for (std::size_t index = 0; index < regions.size(); ++index) {
      regions.at(index) = owned(buffer_call<ibv_mr*>("ibv_reg_buf_mr", ends.b.domain.get(), buffer,
                                                     bytes + (index * half), half, all_rights),
                                ibv_dereg_mr);
    }
    const std::size_t own_arenas = mapped_arenas();
    ASSERT_EQ(write(ends.a.memory(half, 1), 1), IBV_WC_SUCCESS);
    ASSERT_TRUE(eventually([&] { return mapped_arenas() > own_arenas; }));
  }
  void TearDown() override {
    for (Owned<ibv_mr>& region : regions) {
      region.reset();
    }
    if (buffer != nullptr) {
      buffer_call<void>("ibv_free_buf", buffer);
    }
  }

  [[nodiscard]] std::span<std::byte> part(std::size_t index) const { return {bytes + (index * half), half}; }
  ibv_wc_status write(const Memory& source, std::size_t index) {
    keys.at(index) = regions.at(index) ? regions.at(index)->rkey : keys.at(index);
    ends.a.post(IBV_WR_RDMA_WRITE, source, 0, reinterpret_cast<std::uintptr_t>(part(index).data()),
                keys.at(index));
    return ends.a.next().status;
  }

  Ends ends;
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

TEST_F(Buffers, ARegionDoesNotEndUnderAWriterThatIsHeldInItsCopy) {
  static std::atomic<bool> is_held = false;
  static std::atomic<void*> trap = nullptr;
  Memory& source = ends.a.memory(half, 2);
  void* middle = &source.bytes[half / 4];
  std::size_t room = half / 2;
  const auto page = static_cast<std::size_t>(::getpagesize());
  trap = std::align(page, 1, middle, room);
  // The system call itself, since the device would hear of mprotect() and keep clear of the page.
  struct sigaction action{};
  action.sa_handler = [](int) {
    ::syscall(SYS_mprotect, trap.load(), 1, PROT_READ | PROT_WRITE);
    is_held = true;
    while (is_held) {
      ::usleep(1000);
    }
  };
  ASSERT_EQ(write(source, 1), IBV_WC_SUCCESS);
  ASSERT_EQ(::sigaction(SIGSEGV, &action, nullptr), 0);
  ASSERT_EQ(::syscall(SYS_mprotect, trap.load(), 1, PROT_NONE), 0);
  std::jthread writer([&] { EXPECT_EQ(write(source, 1), IBV_WC_SUCCESS); });
  ASSERT_TRUE(eventually([] { return is_held.load(); }));
  EXPECT_TRUE(
      says(errors_of([&] { EXPECT_EQ(ibv_dereg_mr(regions[1].get()), EBUSY); }), "in the middle of a write"));
  is_held = false;
  writer.join();
  EXPECT_EQ(write(ends.a.memory(half, 3), 1), IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(part(1), 3));
  EXPECT_EQ(ibv_dereg_mr(regions[1].release()), 0);
}

}  // namespace
}  // namespace verbena::test::ibv
