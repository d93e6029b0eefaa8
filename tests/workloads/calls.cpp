// The workload of remote calls. Each step is a call of the method with its number. The echoed ones block, and
// the rest are all under way at once. Every third lends its bytes in a buffer, which the server reads.

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <utility>

#include "verbena/rpc/client.hpp"
#include "verbena/rpc/server.hpp"
#include "workloads/workload.hpp"

namespace verbena::test {
namespace {

bool is_lent(std::size_t step) { return step % 3 == 2; }

std::optional<Account> serve_calls(const Target& target, const Stage& stage) {
  Account account;
  int reads_under_way = 0;
  std::size_t next_step = 0;
  RpcServer server;
  const Buffer fetched = server.allocate(all_steps * longest_step);
  const auto echo = [&account](RpcCall& call, std::size_t step, std::span<const std::byte> bytes) {
    EXPECT_TRUE(same_bytes(bytes, bytes_of_step(step)));
    ++account.attempted;
    account.has_failed |= call.reply(bytes) != Errc::none;
  };
  const auto handler = [&](RpcCall& call) {
    const std::size_t step = call.method();
    EXPECT_GE(step, std::exchange(next_step, step + 1)) << "a call ran twice, or out of its turn";
    ++account.received;
    if (!is_lent(step)) {
      return echo(call, step, call.bytes());
    }
    ++reads_under_way;
    call.read(fetched.slice(step * longest_step, size_of_step(step)), call.buffer(),
              [&, step](RpcCall& same, const RpcTransferResult& outcome) {
                --reads_under_way;
                account.has_failed |= !outcome;
                if (outcome) {
                  echo(same, step, fetched.bytes().subspan(step * longest_step, size_of_step(step)));
                }
              });
  };
  for (std::uint32_t step = 0; step < all_steps; ++step) {
    server.handle(step, handler);
  }
  stage.open(server.listen(target.address(), {.connection = {.transports = target.server}}).port());
  while (!stage.is_over()) {
  }
  server.close();
  EXPECT_EQ(reads_under_way, 0);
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
    account.attempted += result.may_have_run() ? 1U : 0U;
    if (result) {
      EXPECT_TRUE(same_bytes(result.bytes(), bytes_of_step(step)));
      ++account.confirmed;
      ++account.received;
    } else {
      EXPECT_NE(result.status(), RpcStatus::timed_out) << result.text();
      account.has_failed = true;
    }
    ++ended;
  };

  RpcClient client(target.address(port), patience,
                   {.connect = {.connection = {.transports = target.client}}});
  for (std::uint32_t step = 0; step < all_steps; ++step) {
    const std::span<const std::byte> request = bytes_of_step(step);
    const auto lent = [&] {
      Buffer buffer = client.allocate(request.size(), {.access = Access::remote_read});
      std::ranges::copy(request, buffer.bytes().begin());
      return buffer;
    };
    const auto callback = [&note, step](const RpcResult& result) { note(step, result); };
    if (step < echoed_steps) {
      callback(is_lent(step) ? client.call(step, {}, lent(), patience)
                             : client.call(step, request, patience));
    } else if (!(is_lent(step) ? client.start_call(step, {}, lent(), patience, callback)
                               : client.start_call(step, request, patience, callback))) {
      callback(RpcResult());
    }
  }
  EXPECT_TRUE(eventually([&] { return ended >= all_steps; }));
  client.close();
  return account;
}

}  // namespace

const Workload rpc_workload{.serve = serve_calls, .use = make_calls};

}  // namespace verbena::test
