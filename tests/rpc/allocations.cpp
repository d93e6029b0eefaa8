#include <atomic>
#include <cstddef>
#include <functional>

#include "conformance/allocation/allocation_counter.hpp"
#include "rpc_test.hpp"

namespace verbena::test {
namespace {

class RpcAllocations : public RpcTest {
 protected:
  /// Expects `work` to reach a state in which it allocates nothing, here or on the server's thread. The first
  /// rounds fill pools, and the device may make something the first time that a thread has to sleep.
  void expect_none_in(const std::function<void()>& work) {
    std::size_t count = 0;
    for (int round = 0; round < 20; ++round) {
      const std::size_t before = on_server + in_callbacks;
      count = allocations_in(work);
      count += on_server + in_callbacks - before;
      if (count == 0) {
        break;
      }
    }
    EXPECT_EQ(count, 0U);
    EXPECT_GT(on_server, 0U) << "the counter is broken";
  }
  RpcClient connect_to_counting_server() {
    server.handle(custom, [this](RpcCall& call) {
      on_server = allocations_of_this_thread();
      call.reply(call.bytes());
    });
    return connect(serve(server));
  }

  std::atomic<std::size_t> on_server = 0;
  std::atomic<std::size_t> in_callbacks = 0;
};
VERBENA_ON_EVERY_TARGET(RpcAllocations);

TEST_P(RpcAllocations, BlockingCallsOfAnySizeNeedNone) {
  RpcClient client = connect_to_counting_server();
  for (const std::size_t size : {64U, 1000U, 100'000U}) {
    SCOPED_TRACE(size);
    const auto request = make_pattern(size, 0);
    expect_none_in([&] {
      for (int round = 0; round < 100; ++round) {
        client.call(custom, request, patience).throw_if_failed();
      }
    });
  }
}

TEST_P(RpcAllocations, NorDoMoreCallbacksThanTheWindowHolds) {
  RpcClient client = connect_to_counting_server();
  const auto request = make_pattern(1000, 0);
  std::atomic<int> left = 0;
  expect_none_in([&] {
    left = 100;
    for (int call = 0; call < 100; ++call) {
      client
          .start_call(custom, request, patience,
                      [this, &left](const RpcResult& result) {
                        EXPECT_TRUE(result);
                        in_callbacks = allocations_of_this_thread();
                        --left;
                      })
          .throw_if_failed();
    }
    ASSERT_TRUE(eventually([&] { return left == 0; }));
  });
}

}  // namespace
}  // namespace verbena::test
