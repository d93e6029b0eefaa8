// The rules of verbs that hold however a process is shuffled.

#include <random>
#include <string>
#include <vector>

#include "shuffle/shuffle_test.hpp"

namespace verbena::test {
namespace {

class Rules : public ShuffleTest {};
VERBENA_ON_EVERY_TARGET(Rules);

/// Once a request is reported, it and all before it are done. Their ids are their places in `chain`.
template <typename CheckBytes>
void check_reports(const std::vector<SendRequest>& chain, const Side& client, const Side& server,
                   CheckBytes check_bytes) {
  std::size_t checked = 0;
  for (const SendRequest& reported : chain) {
    if (!has(reported.flags, SendFlags::signaled)) {
      continue;
    }
    ASSERT_EQ(client.next_send(), succeeded(reported.id));
    for (; checked <= reported.id; ++checked) {
      if (chain[checked].opcode == Opcode::send) {
        ASSERT_EQ(server.next_receive(), succeeded(checked));
      }
      check_bytes(chain[checked]);
    }
  }
}

/// Chains of random requests, each with memory of its own. Any of them may pass a read.
VERBENA_PEER(mixing) {
  constexpr std::size_t chain_length = 12;
  constexpr std::size_t slot = 40 * kib;
  std::mt19937_64 dice(random_seed());
  const Placement placement = placements.at(dice() % placements.size());
  auto [client, server] =
      connect_pair(Target::parse(arguments.at(0)), {.placement = placement}, {.placement = placement});
  const MemoryRegion local = client.memory(chain_length * slot);
  const MemoryRegion remote = server.memory(chain_length * slot);

  for (std::uint64_t round = 0; round < 40 && !::testing::Test::HasFailure(); ++round) {
    fill_pattern(local.bytes(), 2 * round);
    fill_pattern(remote.bytes(), (2 * round) + 1);
    std::vector<SendRequest> chain;
    for (std::uint64_t id = 0; id < chain_length; ++id) {
      const std::size_t size = 1 + (dice() % (dice() % 4 == 0 ? slot : 64));
      const Slice near = local.slice(id * slot, size);
      const RemoteBuffer far = remote.remote().slice(id * slot, size);
      const std::array kinds{read(near, far), read(near, far), write(near, far), send(near)};
      SendRequest request = kinds.at(dice() % kinds.size()).with_id(id);
      request = dice() % 8 == 0 ? request.fenced() : request;
      chain.push_back(dice() % 2 == 0 || id + 1 == chain_length ? request.signaled() : request);
      if (request.opcode == Opcode::send) {
        server.post(receive(remote.slice(id * slot, size)).with_id(id));
      }
    }
    client.post(chain);

    check_reports(chain, client, server, [&](const SendRequest& request) {
      const bool is_read = request.opcode == Opcode::read;
      const auto arrived =
          (is_read ? local : remote).bytes().subspan(request.id * slot, request.local.slices()[0].size());
      EXPECT_TRUE(has_pattern(arrived, (2 * round) + (is_read ? 1 : 0), request.id * slot));
    });
  }
}

TEST_P(Rules, RequestsAreReportedInOrderAndWithTheirBytesInPlace) { run("mixing", random_seed()); }

/// A read and a write, of which one is refused, and a request behind them.
VERBENA_PEER(failing) {
  for (std::uint64_t round = 0; round < 32; ++round) {
    auto [client, server] = connect_pair(Target::parse(arguments.at(0)));
    const MemoryRegion local = client.memory(16);
    const RemoteBuffer open = server.memory(8).remote();
    const RemoteBuffer shut = server.memory(8, Access::local_write).remote();
    const bool read_fails = round % 2 == 0;
    client.post({write(local.slice(8, 8), open).with_id(0).signaled(),
                 read(local.slice(0, 8), read_fails ? shut : open).with_id(1).signaled(),
                 write(local.slice(8, 8), read_fails ? open : shut).with_id(2).signaled(),
                 write(local.slice(8, 8), open).with_id(3).signaled()});
    EXPECT_EQ(client.next_send(), succeeded(0));
    const WorkCompletion of_read = client.next_send();
    const WorkCompletion of_write = client.next_send();
    if (read_fails) {
      EXPECT_EQ(of_read, failed(1, CompletionStatus::remote_access_error));
      EXPECT_EQ(of_write, flushed(2));
    } else {
      EXPECT_TRUE(of_read == succeeded(1) || of_read == flushed(1));
      EXPECT_EQ(of_write, failed(2, CompletionStatus::remote_access_error));
    }
    EXPECT_EQ(client.next_send(), flushed(3));
    EXPECT_TRUE(drain(client.sends).empty());
  }
}

TEST_P(Rules, AnErrorFallsOnTheRequestThatWasRefused) { run("failing", random_seed()); }

/// The send behind a read gets its receive only once the read has completed.
VERBENA_PEER(stalling) {
  auto [client, server] = connect_pair(Target::parse(arguments.at(0)));
  const MemoryRegion local = client.memory(8);
  const MemoryRegion remote = server.memory(8);
  for (std::uint64_t round = 0; round < 50; ++round) {
    client.post({read(local, remote.remote()).with_id(0).signaled(), send({}).with_id(1).signaled()});
    ASSERT_EQ(client.next_send(), succeeded(0));
    server.post(receive().with_id(2));
    ASSERT_EQ(server.next_receive(), succeeded(2));
    ASSERT_EQ(client.next_send(), succeeded(1));
  }
}

TEST_P(Rules, AReadDoesNotWaitForALaterSendsReceive) { run("stalling", random_seed()); }

/// The connection ends while completions are held.
VERBENA_PEER(leaving) {
  for (std::uint64_t round = 0; round < 16; ++round) {
    auto [client, server] = connect_pair(Target::parse(arguments.at(0)));
    server.post({receive().with_id(0), receive().with_id(1), receive().with_id(2)});
    client.post(send({}));
    client.run(send({}));
    server.id.disconnect();
    const std::vector<WorkCompletion> taken = drain(server.receives);
    ASSERT_EQ(taken.size(), 3U);
    EXPECT_EQ(taken[0], succeeded(0));
    EXPECT_EQ(taken[1], succeeded(1));
    EXPECT_EQ(taken[2], flushed(2));
  }
}

TEST_P(Rules, WhatHasSucceededComesBeforeTheFlush) { run("leaving", random_seed()); }

}  // namespace
}  // namespace verbena::test
