// The workload of remote calls. Each step is a call. The echoed ones block, and the rest are all under way at
// once.

#include <array>
#include <atomic>
#include <mutex>

#include "verbena/rpc/client.hpp"
#include "verbena/rpc/server.hpp"
#include "workloads/workload.hpp"

namespace verbena::test {
namespace {

constexpr std::uint32_t echo_method = 1;

std::optional<Account> serve_calls(const Target& target, const Stage& stage) {
  Account account;
  RpcServer server;
  server.handle(echo_method, [&account](RpcCall& call) {
    const std::size_t step = account.received++;
    EXPECT_TRUE(same_bytes(call.bytes(), make_pattern(size_of_step(step), step)));
    ++account.attempted;
    account.has_failed |= call.reply(call.bytes()) != Errc::none;
  });
  stage.open(server.listen(target.address(), {.connection = {.transports = target.server}}).port());
  while (!stage.is_over()) {
  }
  server.close();
  return account;
}

Account make_calls(const Target& target, std::uint16_t port) {
  Account account;
  std::mutex mutex;
  std::array<int, all_steps> ends{};
  std::atomic<std::size_t> ended = 0;
  const auto note = [&](std::size_t step, const RpcResult& result) {
    const std::scoped_lock lock(mutex);
    EXPECT_EQ(++ends.at(step), 1);
    account.attempted = std::max(account.attempted, result.may_have_run() ? step + 1 : 0);
    if (result) {
      EXPECT_TRUE(same_bytes(result.bytes(), make_pattern(size_of_step(step), step)));
      account.confirmed = std::max(account.confirmed, step + 1);
      ++account.received;
    } else {
      EXPECT_EQ(to_string(result.status()), "disconnected") << result.text();
      account.has_failed = true;
    }
    ++ended;
  };

  RpcClient client(target.address(port), patience,
                   {.connect = {.connection = {.transports = target.client}}});
  for (std::size_t step = 0; step < all_steps; ++step) {
    const std::vector<std::byte> request = make_pattern(size_of_step(step), step);
    if (step < echoed_steps) {
      note(step, client.call(echo_method, request, patience));
    } else if (!client.start_call(echo_method, request, patience,
                                  [&note, step](const RpcResult& result) { note(step, result); })) {
      note(step, RpcResult());
    }
  }
  EXPECT_TRUE(eventually([&] { return ended >= all_steps; }));
  client.close();
  return account;
}

}  // namespace

const Workload rpc_workload{.serve = serve_calls, .use = make_calls};

}  // namespace verbena::test
