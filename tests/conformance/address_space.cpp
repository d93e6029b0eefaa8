// Memory as the kernel sees it: its protection, its files, fork, and the limit on mappings.

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <fstream>

#include "support/verbs/verbs_test.hpp"
#include "verbena/verbena.hpp"

namespace verbena::test {
namespace {

class AddressSpace : public VerbsTest {
 protected:
  void SetUp() override {
    VerbsTest::SetUp();
    if (!IsSkipped()) {
      connect();
    }
  }
  void TearDown() override {
    for (const std::span<std::byte> mapping : mappings_) {
      ::munmap(mapping.data(), mapping.size());
    }
  }

  std::span<std::byte> map(std::size_t size, int protection, int flags, int file) {
    void* const start = ::mmap(nullptr, size, protection, flags, file, 0);
    if (start == MAP_FAILED) {
      throw std::system_error(errno, std::generic_category());
    }
    return mappings_.emplace_back(static_cast<std::byte*>(start), size);
  }
  std::span<std::byte> map_zeros(std::size_t size) {
    return map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  }
  // The file holds `file_size` bytes of pattern 1.
  std::span<std::byte> map_file(std::size_t size, std::size_t file_size, int protection, int flags) {
    const int file = ::memfd_create("test", MFD_CLOEXEC);
    EXPECT_EQ(::write(file, make_pattern(file_size, 1).data(), file_size), static_cast<ssize_t>(file_size));
    const std::span<std::byte> bytes = map(size, protection, flags, file);
    ::close(file);
    return bytes;
  }

  // Small and large ranges are checked in different ways, and each has one bad page.
  void expect_refusals(const ProtectionDomain& domain) {
    for (const std::size_t size : {3 * page_, 300 * page_}) {
      SCOPED_TRACE(size);
      const auto expect_refusal = [&](std::span<std::byte> memory, std::string_view cause) {
        EXPECT_ERROR(domain.register_memory(memory.subspan(1)), Errc::invalid_argument, cause);
        EXPECT_ERROR(Buffer::wrap(memory), Errc::invalid_argument, cause);
        EXPECT_TRUE(domain.register_memory(memory.first(page_), {.access = Access::all}).is_registered());
        EXPECT_TRUE(has_pattern(memory.first(page_), 1));
      };
      const std::span<std::byte> memory = map_zeros(size);
      fill_pattern(memory, 1);
      ASSERT_EQ(::mprotect(&memory[page_], page_, PROT_READ), 0);
      expect_refusal(memory, "is read-only");
      EXPECT_TRUE(domain.register_memory(memory, {.access = Access::remote_read}).is_registered());
      EXPECT_TRUE(has_pattern(memory, 1));
      ASSERT_EQ(::mprotect(&memory[page_], page_, PROT_NONE), 0);
      expect_refusal(memory, "PROT_NONE");
      EXPECT_ERROR(Buffer::wrap(memory, {.access = Access::none}), Errc::invalid_argument, "PROT_NONE");
      ASSERT_EQ(::munmap(&memory[page_], page_), 0);
      EXPECT_ERROR(domain.register_memory(memory), Errc::invalid_argument, "is not mapped");
      mappings_.back() = memory.first(page_);  // The hole may become another's.
      mappings_.push_back(memory.subspan(2 * page_));

      for (const int flags : {MAP_SHARED, MAP_PRIVATE}) {
        const std::span<std::byte> file = map_file(size, size - page_ - 1, PROT_READ | PROT_WRITE, flags);
        expect_refusal(file, "past the end of its file");
        EXPECT_ERROR(domain.register_memory(file, {.access = Access::none}), Errc::invalid_argument,
                     "past the end of its file");
        EXPECT_TRUE(domain.register_memory(file.first(size - page_)).is_registered());
      }
    }
  }

  const std::size_t page_ = static_cast<std::size_t>(::getpagesize());

 private:
  std::vector<std::span<std::byte>> mappings_;
};
VERBENA_ON_EVERY_TARGET(AddressSpace);

TEST_P(AddressSpace, MemoryThatWouldFaultIsRefused) { expect_refusals(server.domain); }

TEST_P(AddressSpace, MemoryThatWouldFaultIsRefusedOnOldKernels) {
  REQUIRE_SOFTWARE_DEVICE();
  ChildProcess child = ChildProcess::fork([&] {
    const ProtectionDomain domain(Device::software());
    fail_system_call(SYS_ioctl, ENOTTY);
    fail_system_call(SYS_madvise, EINVAL);
    expect_refusals(domain);
  });
  EXPECT_EQ(child.wait(), 0);
}

TEST_P(AddressSpace, MemoryThatWouldFaultIsRefusedWithoutProc) {
  REQUIRE_SOFTWARE_DEVICE();
  ChildProcess child = ChildProcess::fork([&] {
    const ProtectionDomain domain(Device::software());
    const std::span<std::byte> memory = map_file(mib, mib, PROT_READ, MAP_SHARED);
    if (::madvise(memory.data(), 0, MADV_POPULATE_READ) != 0) {
      ::_exit(2);
    }
    fail_system_call(SYS_openat, ENOENT);
    EXPECT_ERROR(domain.register_memory(memory), Errc::invalid_argument, "cannot be written");
    EXPECT_TRUE(domain.register_memory(memory, {.access = Access::remote_read}).is_registered());
  });
  const int status = child.wait();
  if (status == 2) {
    GTEST_SKIP() << "this needs Linux 5.14";
  }
  EXPECT_EQ(status, 0);
}

TEST_P(AddressSpace, ARequestForATruncatedFileFailsAndItsOwnerLives) {
  REQUIRE_SOFTWARE_DEVICE();
  for (const bool is_sandboxed : {false, true}) {
    ChildProcess child = ChildProcess::fork([&] {
      if (is_sandboxed) {
        fail_system_call(SYS_process_vm_readv, EPERM);
      }
      for (const std::size_t size : {std::size_t{8}, 200 * kib}) {
        for (const bool reads : {true, false}) {
          auto [near, far] = connect_pair(target());
          const int file = ::memfd_create("test", MFD_CLOEXEC);
          ASSERT_EQ(::ftruncate(file, mib), 0);
          const MemoryRegion mapped = far.domain.register_memory(
              map(mib, PROT_READ | PROT_WRITE, MAP_SHARED, file), {.access = Access::all});
          const RemoteBuffer remote = mapped.remote().slice(0, size);
          const MemoryRegion local = near.memory(size);
          near.run(write(near.pattern(size, 2), remote));
          near.run(read(local, remote));
          EXPECT_TRUE(has_pattern(local.bytes(), 2));

          ASSERT_EQ(::ftruncate(file, 0), 0);
          EXPECT_TRUE(is_refused(near, reads ? read(local, remote) : write(local, remote),
                                 CompletionStatus::remote_access_error));
        }
      }
    });
    EXPECT_EQ(child.wait(), 0);
  }
}

TEST_P(AddressSpace, RegisteringSparseMemoryTakesNoPages) {
  REQUIRE_SOFTWARE_DEVICE();
  const std::span<std::byte> memory = map_zeros(1024 * mib);
  const MemoryRegion region = server.domain.register_memory(memory, {.access = Access::all});
  std::vector<unsigned char> pages(memory.size() / page_);
  ASSERT_EQ(::mincore(memory.data(), memory.size(), pages.data()), 0);
  EXPECT_EQ(std::ranges::count(pages, 1), 0);
}

TEST_P(AddressSpace, ConstMemoryIsSentAndRead) {
  const std::span<const std::byte> file = map_file(100 * kib, 100 * kib, PROT_READ, MAP_PRIVATE);
  const std::vector<std::byte> vector = make_pattern(file.size(), 1);
  const auto expect_sent = [&](const auto& memory) {
    EXPECT_EQ(memory.access(), Access::none);
    const MemoryRegion inbox = client.memory(file.size());
    client.post(receive(inbox));
    server.run(send(memory));
    EXPECT_EQ(client.next_receive(), succeeded(0));
    EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
  };
  expect_sent(server.domain.register_memory(file));
  expect_sent(server.domain.register_memory({vector.data(), vector.size()}));
  expect_sent(Buffer::wrap(vector));
  EndpointGroup group;
  expect_sent(group.register_memory(file));
  expect_sent(group.create_endpoint()->register_memory(file));
  RegisterMemoryMethod method = server.domain.prepare_register_memory(vector);
  method.set_memory(file);
  ASSERT_OK(method.execute());
  expect_sent(method.memory_region());

  const MemoryRegion source = server.domain.register_memory(file, {.access = Access::remote_read});
  const MemoryRegion sink = client.memory(file.size());
  client.run(read(sink, source.remote()));
  EXPECT_TRUE(has_pattern(sink.bytes(), 1));

  EXPECT_ERROR(server.domain.register_memory(vector, {.access = Access::all}), Errc::invalid_argument,
               "const");
  EXPECT_ERROR(Buffer::wrap(vector, {.access = Access::all}), Errc::invalid_argument, "const");
  static_assert(!std::is_convertible_v<std::vector<std::byte>, MemorySpan>, "a temporary would dangle");
  static_assert(!std::is_convertible_v<const std::vector<std::byte>, MemorySpan>, "a temporary would dangle");
}

TEST_P(AddressSpace, AForkedChildsWritesStayItsOwn) {
  for (const std::size_t size : {std::size_t{100}, 24 * mib}) {
    if (size > mib && !target().is_software()) {
      continue;
    }
    const Buffer buffer = Buffer::allocate(server.domain, size, {.access = Access::all, .prefault = true});
    const std::span<std::byte> end = buffer.bytes().last(100);
    fill_pattern(end, 1);
    ChildProcess child = ChildProcess::fork([&] {
      EXPECT_TRUE(has_pattern(end, 1));
      fill_pattern(end, 2);
      EXPECT_EQ(ChildProcess::fork([&] { fill_pattern(end, 3); }).wait(), 0);
      EXPECT_TRUE(has_pattern(end, 2));
    });
    EXPECT_EQ(child.wait(), 0);
    EXPECT_TRUE(has_pattern(end, 1));

    client.run(write(client.pattern(100, 4), server.domain.remote(buffer.slice(size - 100, 100))));
    hand_over(client, server);
    EXPECT_TRUE(has_pattern(end, 4));
  }
}

TEST_P(AddressSpace, AForkedChildKeepsTheBytesThatItWasForkedWith) {
  const MemoryRegion changed = server.domain.allocate(target().is_software() ? 20 * mib : 100 * kib);
  const MemoryRegion freed = server.domain.allocate(100 * kib);
  const MemoryRegion untouched = server.domain.allocate(100 * kib);
  fill_pattern(changed.bytes(), 1);
  fill_pattern(freed.bytes(), 2);
  ChildProcess child = ChildProcess::fork([&] {
    char byte = 0;
    EXPECT_EQ(::read(STDIN_FILENO, &byte, 1), 1);
    EXPECT_TRUE(has_pattern(changed.bytes(), 1));
    EXPECT_TRUE(has_pattern(freed.bytes(), 2));
    EXPECT_TRUE(is_zero(untouched.bytes()));
  });
  fill_pattern(changed.bytes(), 3);
  fill_pattern(untouched.bytes(), 3);
  freed.deregister();
  child.write("x");
  EXPECT_EQ(child.wait(), 0);
}

TEST_P(AddressSpace, MemoryThatHasNoFileIsZeroedAndForkedAlike) {
  REQUIRE_SOFTWARE_DEVICE();
  ChildProcess child = ChildProcess::fork([&] {
    fail_system_call(SYS_memfd_create, EMFILE);
    const ProtectionDomain domain(Device::software());
    fill_pattern(domain.allocate(100 * kib).bytes(), 1);
    const MemoryRegion region = domain.allocate(100 * kib);
    EXPECT_EQ(ChildProcess::fork([&] { fill_pattern(region.bytes(), 2); }).wait(), 0);
    EXPECT_TRUE(is_zero(region.bytes()));
  });
  EXPECT_EQ(child.wait(), 0);
}

TEST_P(AddressSpace, RunningOutOfMappingsNamesThatLimit) {
  REQUIRE_SOFTWARE_DEVICE();
  std::size_t limit = 0;
  std::ifstream("/proc/sys/vm/max_map_count") >> limit;
  if (under_sanitizer() || limit == 0 || limit > 2 * mib) {
    GTEST_SKIP() << "a sanitizer dies without mappings, or this machine allows too many";
  }
  ChildProcess child = ChildProcess::fork([&] {
    const ProtectionDomain domain(Device::software());
    const std::string named = "(vm.max_map_count) is " + std::to_string(limit);
    std::string(64 * kib, ' ').clear();  // The heap cannot grow either, and the error needs a little of it.
    // Neighbours that differ in their protection are not merged.
    for (int protection = PROT_READ;
         ::mmap(nullptr, page_, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;) {
      protection ^= PROT_READ;
    }
    EXPECT_ERROR(domain.allocate(8), Errc::limit_reached, named);
  });
  EXPECT_EQ(child.wait(), 0);
}

}  // namespace
}  // namespace verbena::test
