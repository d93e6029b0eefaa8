// Registered memory that the program takes away. An adapter has pinned its pages, so the process lives, and
// newer memory at the same address is out of the peer's reach.

#include <malloc.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include <functional>

#include "fixture.hpp"

namespace verbena::test::ibv {
namespace {

constexpr std::size_t region_size = 1 << 20;

std::byte* map_anonymous(void* where = nullptr, std::size_t size = region_size) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (where != nullptr ? MAP_FIXED : 0);
  return static_cast<std::byte*>(::mmap(where, size, PROT_READ | PROT_WRITE, flags, -1, 0));
}

void* first_page_of(const void* memory) {
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(memory) &
                                 -static_cast<std::uintptr_t>(::getpagesize()));
}

/// Maps new memory where some has gone, with a call that replaces nothing.
void map_in_the_gap(void* page) {
  ASSERT_NE(::mmap(page, region_size, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
            MAP_FAILED);
}

struct Change {
  const char* name;
  std::function<std::byte*()> make;
  std::function<void(std::byte*)> apply;
  bool leaves_newer_memory = true;
  bool needs_own_heap = false;
};

std::vector<Change> all_changes() {
  const auto anonymous = [] { return map_anonymous(); };
  const auto allocated = [] {
    ::mallopt(M_MMAP_THRESHOLD, region_size);  // NOLINT(concurrency-mt-unsafe)
    return static_cast<std::byte*>(std::malloc(region_size));
  };
  static int file = -1;
  return {
      {"munmap", anonymous, [](std::byte* old) { ::munmap(old, region_size), map_in_the_gap(old); }},
      {"map_over", anonymous, [](std::byte* old) { map_anonymous(old); }},
      {"mremap", anonymous,
       [](std::byte* old) {
         ::mremap(old, region_size, region_size, MREMAP_MAYMOVE | MREMAP_FIXED, map_anonymous());
         map_in_the_gap(old);
       }},
      {"dontneed", anonymous, [](std::byte* old) { ::madvise(old, region_size, MADV_DONTNEED); }},
      {"free", allocated,
       [](std::byte* old) {
         void* const page = first_page_of(old);
         std::free(old);
         map_in_the_gap(page);
       },
       true, true},
      {"shmdt",
       [] {
         const int segment = ::shmget(IPC_PRIVATE, region_size, 0600);
         void* const start = ::shmat(segment, nullptr, 0);
         ::shmctl(segment, IPC_RMID, nullptr);
         return static_cast<std::byte*>(start);
       },
       [](std::byte* old) { ::shmdt(old), map_in_the_gap(old); }},
      {"mprotect", anonymous, [](std::byte* old) { ::mprotect(old, region_size, PROT_NONE); }, false},
      {"truncate",
       [] {
         file = ::memfd_create("test", MFD_CLOEXEC);
         check(::ftruncate(file, region_size));
         return static_cast<std::byte*>(
             ::mmap(nullptr, region_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
       },
       [](std::byte* /*old*/) { check(::ftruncate(file, 0)); }, false},
  };
}

/// A connected pair, and the ways in which a request can use a region of the second.
class Mappings : public ::testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_DROP_IN("an adapter's requests succeed, on the pages that it has pinned");
    ends_.emplace();
  }

  void register_region(std::byte* memory, std::size_t size = region_size) {
    region_ = owned(ibv_reg_mr(ends_->b.domain.get(), memory, size, all_rights), ibv_dereg_mr);
  }
  void reconnect() {
    for (End* end : {&ends_->a, &ends_->b}) {
      end->move_to(IBV_QPS_RESET);
      end->to_init();
    }
    ends_->a.connect(ends_->b.number());
    ends_->b.connect(ends_->a.number());
  }
  [[nodiscard]] ibv_sge part(std::size_t offset, std::uint32_t size) const {
    return {reinterpret_cast<std::uintptr_t>(region_->addr) + offset, size, region_->lkey};
  }

  ibv_wc_status as_target(ibv_wr_opcode opcode, std::size_t offset, std::uint32_t size) {
    ends_->a.post(opcode, ends_->a.memory(size, 5), 0, part(offset, size).addr, region_->rkey);
    return ends_->a.next().status;
  }
  ibv_wc_status as_receive(std::uint32_t size) {
    ibv_sge element = part(0, size);
    ibv_recv_wr request{.wr_id = 0, .next = nullptr, .sg_list = &element, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    check(ibv_post_recv(ends_->b.queue_pair.get(), &request, &refused));
    ends_->a.post(IBV_WR_SEND, ends_->a.memory(size, 5));
    return ends_->b.next().status;
  }
  ibv_wc_status as_local(ibv_wr_opcode opcode, std::uint32_t size) {
    const Memory& remote = ends_->a.memory(size, 5);
    ibv_send_wr request{};
    request.opcode = opcode;
    request.wr.rdma = {remote.address(), remote.region->rkey};
    check(ends_->b.try_post(request, {part(0, size)}));
    return ends_->b.next().status;
  }

  std::optional<Ends> ends_;
  Owned<ibv_mr> region_{nullptr, nullptr};
};

class ChangedMappings : public Mappings, public ::testing::WithParamInterface<Change> {};
INSTANTIATE_TEST_SUITE_P(, ChangedMappings, ::testing::ValuesIn(all_changes()),
                         [](const auto& instance) { return instance.param.name; });

TEST_P(ChangedMappings, EveryUseFailsWithALineAndNewerMemoryIsUntouched) {
  if (GetParam().needs_own_heap && under_sanitizer()) {
    GTEST_SKIP() << "the sanitizer has an allocator of its own";
  }
  std::byte* const memory = GetParam().make();
  register_region(memory);
  ASSERT_EQ(as_target(IBV_WR_RDMA_WRITE, 0, 8), IBV_WC_SUCCESS);
  GetParam().apply(memory);

  const auto expect_failure = [&](ibv_wc_status status, const std::function<ibv_wc_status()>& use) {
    EXPECT_TRUE(says(errors_of([&] {
                       EXPECT_EQ(use(), status);
                       EXPECT_TRUE(eventually([&] { return ends_->b.state() == IBV_QPS_ERR; }));
                       reconnect();
                     }),
                     "has since unmapped, freed, protected or truncated"));
  };
  for (const std::uint32_t size : {8U, 100'000U}) {
    SCOPED_TRACE(size);
    expect_failure(IBV_WC_REM_ACCESS_ERR, [&] { return as_target(IBV_WR_RDMA_WRITE, 0, size); });
    expect_failure(IBV_WC_REM_ACCESS_ERR, [&] { return as_target(IBV_WR_RDMA_READ, 0, size); });
    expect_failure(IBV_WC_LOC_PROT_ERR, [&] { return as_receive(size); });
    expect_failure(IBV_WC_LOC_PROT_ERR, [&] { return as_local(IBV_WR_RDMA_WRITE, size); });
    expect_failure(IBV_WC_LOC_PROT_ERR, [&] { return as_local(IBV_WR_RDMA_READ, size); });
  }
  expect_failure(IBV_WC_REM_ACCESS_ERR, [&] { return as_target(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8); });
  if (GetParam().leaves_newer_memory) {
    EXPECT_TRUE(is_zero({memory, 100'000}));
  }
}

TEST_F(Mappings, TheRestOfARegionWorksOnAndSoDoesANewRegionAtItsAddress) {
  constexpr std::size_t half = region_size / 2;
  std::byte* const memory = map_anonymous();
  register_region(memory);
  map_anonymous(memory + half, 4096);
  EXPECT_EQ(errors_of([&] {
              EXPECT_EQ(as_target(IBV_WR_RDMA_WRITE, 0, half), IBV_WC_SUCCESS);
              EXPECT_EQ(as_target(IBV_WR_RDMA_WRITE, half + 4096, 100), IBV_WC_SUCCESS);
              EXPECT_EQ(as_target(IBV_WR_ATOMIC_FETCH_AND_ADD, region_size - 8, 8), IBV_WC_SUCCESS);
            }),
            "");
  EXPECT_TRUE(has_pattern({memory, half}, 5));
  EXPECT_TRUE(has_pattern({memory + half + 4096, 100}, 5));
  errors_of([&] {
    EXPECT_EQ(as_target(IBV_WR_RDMA_WRITE, half - 1, 2), IBV_WC_REM_ACCESS_ERR);
    reconnect();
  });

  const Owned<ibv_mr> stale = std::move(region_);
  register_region(memory);
  EXPECT_EQ(as_target(IBV_WR_RDMA_WRITE, half, 8), IBV_WC_SUCCESS);
}

TEST_F(Mappings, MemoryThatIsWritableAgainIsOfUseAgain) {
  std::byte* const memory = map_anonymous();
  register_region(memory);
  check(::mprotect(memory, region_size, PROT_READ));
  EXPECT_EQ(as_target(IBV_WR_RDMA_READ, 0, 5000), IBV_WC_SUCCESS);
  check(::mprotect(memory, region_size, PROT_READ | PROT_WRITE));
  EXPECT_EQ(as_receive(5000), IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern({memory, 5000}, 5));
}

// Registration caches rely on this: they hear of no unmapping, and the pages are indeed the same.
TEST_F(Mappings, ARegionOutlivesAFreeThatKeepsItsPagesButNotTheHeapsShrinking) {
  if (under_sanitizer()) {
    GTEST_SKIP() << "the sanitizer has an allocator of its own";
  }
  constexpr std::size_t size = 16 * region_size;
  // NOLINTBEGIN(concurrency-mt-unsafe)
  ::mallopt(M_MMAP_THRESHOLD, 2 * size);
  ::mallopt(M_TRIM_THRESHOLD, 4 * size);
  // NOLINTEND(concurrency-mt-unsafe)
  void* const volatile below =
      std::malloc(size / 2);  // Small blocks will find room there, and not above ours.
  auto* const block = static_cast<std::byte*>(std::malloc(size));
  std::free(below);
  register_region(block, size);
  std::free(region_->addr);
  EXPECT_EQ(as_target(IBV_WR_RDMA_WRITE, size - 8192, 8), IBV_WC_SUCCESS);

  ASSERT_EQ(::malloc_trim(0), 1);
  const auto* const newer = static_cast<std::byte*>(std::calloc(1, 3 * size / 2 + region_size));
  const std::byte* const target = static_cast<std::byte*>(region_->addr) + size - 8192;
  ASSERT_TRUE(newer < target && target < newer + 3 * size / 2 + region_size);
  errors_of([&] { EXPECT_EQ(as_target(IBV_WR_RDMA_WRITE, size - 8192, 8), IBV_WC_REM_ACCESS_ERR); });
  EXPECT_TRUE(is_zero({target, 8}));
}

}  // namespace
}  // namespace verbena::test::ibv
