// Machines that lack the libraries, or a device.

#include <fcntl.h>
#include <link.h>
#include <sched.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

constexpr std::string_view loaders_reason = "librdmacm.so.1: cannot open shared object file";

bool rdma_core_is_loaded() {
  return ::dl_iterate_phdr(
             [](dl_phdr_info* object, std::size_t, void*) {
               const std::string name = std::filesystem::path(object->dlpi_name).filename();
               return name.starts_with("librdmacm") || name.starts_with("libibverbs") ? 1 : 0;
             },
             nullptr) != 0;
}

/// Runs `body` with an empty directory as the root, where the loader finds nothing. False if that is
/// forbidden.
bool without_any_files(const std::function<void()>& body) {
  std::string empty = std::filesystem::temp_directory_path() / "verbena-empty-XXXXXX";
  const int root = ::open("/", O_PATH | O_CLOEXEC);
  EXPECT_TRUE(::mkdtemp(empty.data()) != nullptr && ::chdir(empty.c_str()) == 0 &&
              ::rmdir(empty.c_str()) == 0);
  const bool hidden = ::chroot(".") == 0 || (::unshare(CLONE_NEWUSER) == 0 && ::chroot(".") == 0);
  if (hidden) {
    body();
    EXPECT_TRUE(::fchdir(root) == 0 && ::chroot(".") == 0);
  }
  ::close(root);
  return hidden;
}

void expect_every_use_to_fail(std::string_view text) {
  EXPECT_ERROR(throw why_unavailable(Transport::hardware).value(), Errc::unsupported, text);
  EXPECT_ERROR(Device::list(Transport::hardware), Errc::unsupported, text);

  EXPECT_ERROR(ConnectionId(EventChannel::create(), {.transports = Transport::hardware}), Errc::unsupported,
               text);
}

void expect_auto_to_carry_on_in_software() {
  EXPECT_EQ(Device::list(TransportSet::all()), std::vector{Device::software()});
  const SideOptions automatic{.connection = {.transports = TransportSet::all()}};
  // A wildcard is what makes a listener look for adapters. Binding alone does, so nothing listens there.
  const ConnectionId bound(EventChannel::create(), automatic.connection);
  bound.bind("0.0.0.0:0");
  EXPECT_EQ(bound.listening_transports(), TransportSet({Transport::shm, Transport::tcp}));

  const Pair pair = connect_pair(Target::parse("auto=shm@127.0.0.1"), automatic, automatic);
  hand_over(pair.client, pair.server);
}

VERBENA_PEER(hidden_libraries) {
  ASSERT_FALSE(rdma_core_is_loaded());
  const bool hidden = without_any_files([] {
    std::vector<std::jthread> racers(4);
    for (std::jthread& racer : racers) {
      racer = std::jthread([] {
        for (int call = 0; call < 25; ++call) {
          expect_every_use_to_fail(loaders_reason);
        }
      });
    }
  });
  tell_parent(hidden ? "hidden" : "forbidden");
  if (hidden) {
    // The files are back, but the failure is remembered.
    expect_every_use_to_fail(loaders_reason);
    expect_every_use_to_fail("install rdma-core");
    expect_auto_to_carry_on_in_software();
    EXPECT_FALSE(rdma_core_is_loaded());
  }
}

TEST(MissingLibrary, FailsEveryCallAlikeAndLeavesTheSoftwareDevice) {
  auto child = ChildProcess::peer("hidden_libraries");
  if (child.read_line() == "forbidden") {
    GTEST_SKIP() << "hiding the libraries needs root, or user namespaces";
  }
  EXPECT_EQ(child.wait(), 0);
}

VERBENA_PEER(loopback_only) {
  const SideOptions automatic{.connection = {.transports = TransportSet::all()}};
  const Pair pair = connect_pair(Target::parse("auto=shm@127.0.0.1"), automatic, automatic);
  hand_over(pair.client, pair.server);
  EXPECT_FALSE(rdma_core_is_loaded());
  static_cast<void>(why_unavailable(Transport::hardware));
  EXPECT_TRUE(rdma_core_is_loaded());
}

TEST(Loading, WaitsForTheFirstCallThatNeedsHardware) {
  EXPECT_EQ(ChildProcess::peer("loopback_only").wait(), 0);
}

TEST(NoDevice, IsAMessageOfItsOwnAndLeavesTheSoftwareDevice) {
  if (std::filesystem::exists("/sys/class/infiniband_verbs/uverbs0")) {
    GTEST_SKIP() << "this machine has an RDMA device";
  }
  expect_every_use_to_fail("this machine has no RDMA device; load the adapter's driver");
  expect_auto_to_carry_on_in_software();
}

}  // namespace
}  // namespace verbena::test
