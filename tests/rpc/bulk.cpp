#include <future>
#include <string>
#include <utility>
#include <vector>

#include "rpc_test.hpp"

namespace verbena::test {
namespace {

constexpr std::size_t bulk_size = 100'000;

class RpcBulk : public RpcTest {
 protected:
  /// Has `call` write `store` to the buffer that was lent with it, and reply.
  void fill(RpcCall& call) const {
    call.write(store, call.buffer(), [](RpcCall& same, const RpcTransferResult& outcome) {
      outcome.throw_if_failed();
      same.reply();
    });
  }
  RemoteBuffer key_of(RpcClient& client, const Buffer& buffer) {
    EXPECT_OK(start(client, hold));
    RpcCall call = held.take();
    call.reply(call.endpoint().remote(buffer).encode());
    return RemoteBuffer::decode(results.take().bytes());
  }

  const Buffer store = server.allocate(bulk_size, open_to_peer);
};
VERBENA_ON_EVERY_TARGET(RpcBulk);

TEST_P(RpcBulk, TheServerReadsAndWritesALentBuffer) {
  server.handle(custom, [this](RpcCall& call) {
    call.read(store, call.buffer(), [this](RpcCall& same, const RpcTransferResult& outcome) {
      outcome.throw_if_failed();
      EXPECT_EQ(same.text(), "swap");
      EXPECT_TRUE(has_pattern(store.bytes(), 1));
      fill_pattern(store.bytes(), 2);
      fill(same);
    });
  });
  RpcClient client = connect(serve(server));
  Buffer mine = client.allocate(bulk_size, open_to_peer);
  for (int round = 0; round < 2; ++round) {
    fill_pattern(mine.bytes(), 1);
    const RpcResult result = client.call(custom, "swap", std::move(mine), patience);
    result.throw_if_failed();
    mine = result.buffer();
    EXPECT_TRUE(has_pattern(mine.bytes(), 2));
  }
}

TEST_P(RpcBulk, TheClientKeepsTheBufferOfATimedOutCallUntilItIsAnswered) {
  RpcClient client = connect(serve(server));
  Buffer mine = client.allocate(bulk_size, open_to_peer);
  const MemoryRegion region = mine.region_in(client.endpoint()->protection_domain());
  const RpcResult result = client.call(hold, {}, std::move(mine), a_moment);
  expect_end(result, RpcStatus::timed_out, true);
  EXPECT_FALSE(result.buffer());

  RpcCall late = held.take();
  EXPECT_TRUE(region.is_registered());
  fill(late);
  EXPECT_TRUE(eventually([&] { return !region.is_registered(); }));
  EXPECT_TRUE(client.call(echo, {}, patience));
}

TEST_P(RpcBulk, ABufferComesBackIfItWasNeverSentOrTheConnectionHasEnded) {
  RpcClient client = connect(serve(server));
  Buffer mine = client.call(hold, {}, client.allocate(bulk_size, open_to_peer), 0s).buffer();
  ASSERT_OK(client.start_call(hold, {}, std::move(mine), patience,
                              [this](RpcResult result) { results.put(std::move(result)); }));
  const RpcCall call = held.take();
  server.close();
  const RpcResult result = results.take();
  expect_end(result, RpcStatus::disconnected, true);
  EXPECT_EQ(result.buffer().bytes().size(), bulk_size);
}

TEST_P(RpcBulk, MistakesInLendingAreNamedAndCostOnlyTheCall) {
  server.handle(custom, [this](RpcCall& call) { fill(call); });
  RpcClient client = connect(serve(server));
  const auto lend = [&](std::size_t size, Access access) {
    return client.call(custom, {}, client.allocate(size, {.access = access}), patience);
  };
  EXPECT_ERROR(lend(bulk_size, Access::local_write), Errc::invalid_argument, "Access::remote_read");
  EXPECT_ERROR(client.call(custom, {}, Buffer(), patience), Errc::invalid_argument, "it is an empty handle");
  expect_end(client.call(custom, {}, patience), RpcStatus::failed, true, "lent none");
  expect_end(lend(bulk_size, Access::remote_read), RpcStatus::failed, true, "lacks Access::remote_write");
  expect_end(lend(10, open_to_peer.access), RpcStatus::failed, true, "longer than the remote buffer");
  EXPECT_TRUE(lend(bulk_size, open_to_peer.access));
}

TEST_P(RpcBulk, ThreadsOfAClientReadAndWriteBesideTheirCalls) {
  RpcClient client = connect(serve(server));
  const RemoteBuffer theirs = key_of(client, store);
  constexpr std::size_t part = bulk_size / 4;
  const auto work = [&](std::size_t index) {
    const Buffer out = client.allocate(part, open_to_peer);
    const Buffer back = client.allocate(part, open_to_peer);
    for (std::size_t seed = 100 * index; seed < 100 * index + 10; ++seed) {
      fill_pattern(out.bytes(), seed);
      client.write(out, theirs.slice(index * part, part), patience).throw_if_failed();
      client.call(echo, {}, patience).throw_if_failed();
      client.read(back, theirs.slice(index * part, part), patience).throw_if_failed();
      ASSERT_TRUE(has_pattern(back.bytes(), seed));
    }
  };
  std::vector<std::future<void>> threads(4);
  for (std::size_t index = 0; index < threads.size(); ++index) {
    threads[index] = std::async(std::launch::async, work, index);
  }
  for (auto& thread : threads) {
    thread.get();
  }
}

TEST_P(RpcBulk, ABufferOfNoBytesCanBeLent) {
  server.handle(custom, [this](RpcCall& call) {
    call.read(store.slice(0, call.buffer().length), call.buffer(),
              [](RpcCall& same, const RpcTransferResult& outcome) {
                outcome.throw_if_failed();
                same.reply(std::to_string(same.buffer().length));
              });
  });
  RpcClient client = connect(serve(server));
  const RpcResult result = client.call(custom, {}, client.allocate(0, open_to_peer), patience);
  expect_end(result, RpcStatus::replied, true, "0");
  EXPECT_TRUE(result.buffer());
}

TEST_P(RpcBulk, AMistakeInLocalMemoryCostsOnlyTheRead) {
  const Buffer read_only = server.allocate(8, {.access = Access::remote_read});
  server.handle(custom, [read_only](RpcCall& call) {
    call.read(read_only, call.buffer(),
              [](RpcCall& /*same*/, const RpcTransferResult& outcome) { outcome.throw_if_failed(); });
  });
  RpcClient client = connect(serve(server));
  const RemoteBuffer theirs = key_of(client, store);
  EXPECT_ERROR(
      client.read(client.allocate(8, {.access = Access::remote_read}), theirs, patience).throw_if_failed(),
      Errc::invalid_argument, "Access::local_write");
  expect_end(client.call(custom, {}, client.allocate(8, open_to_peer), patience), RpcStatus::failed, true,
             "Access::local_write");
  EXPECT_TRUE(client.read(client.allocate(8, open_to_peer), theirs, patience));
}

TEST_P(RpcBulk, AReadWithNoTimeLeftDoesNotStart) {
  RpcClient client = connect(serve(server));
  const RemoteBuffer theirs = key_of(client, store);
  const Buffer mine = client.allocate(bulk_size, open_to_peer);
  EXPECT_ERROR(client.read(mine, theirs, 0s).throw_if_failed(), Errc::timed_out, "had passed already");
  EXPECT_ERROR(client.write(mine, theirs, Clock::now()).throw_if_failed(), Errc::timed_out,
               "had passed already");
  EXPECT_TRUE(client.read(mine, theirs, patience));
}

// On plain iWARP a write completes as soon as it has left.
TEST_P(RpcBulk, AWriteSucceedsOnlyOnceTheServerHasIt) {
  RpcClient client = connect(serve(server), {.connect = {.connection = {.iwarp_extension = false}}});
  const Buffer mine = client.allocate(bulk_size, open_to_peer);
  fill_pattern(mine.bytes(), 1);
  EXPECT_TRUE(client.write(mine, key_of(client, store), patience));
  const Buffer read_only = server.allocate(8, {.access = Access::remote_read});
  EXPECT_FALSE(client.write(mine.slice(0, 8), key_of(client, read_only), patience));
  server.close();
  EXPECT_TRUE(has_pattern(store.bytes(), 1));
}

TEST_P(RpcBulk, AFailedReadSaysWhatAndWhy) {
  const SocketAddress address = serve(server);
  RpcClient client = connect(address);
  const Buffer mine = client.allocate(bulk_size, open_to_peer);
  const RemoteBuffer theirs = key_of(client, store);
  EXPECT_ERROR(client.read(mine, theirs.slice(0, 10), patience).throw_if_failed(), Errc::invalid_argument,
               "read 100000 bytes from " + address.to_string() + ": the local memory is longer");

  const Buffer secret = server.allocate(bulk_size, {.access = Access::local_write | Access::remote_write});
  const RpcTransferResult refused = client.read(mine, key_of(client, secret), patience);
  // An adapter may say no more than that the connection has ended.
  if (target().is_software()) {
    EXPECT_ERROR(refused.throw_if_failed(), Errc::permission_denied,
                 "a buffer of this peer's, which still exists and has Access::remote_read");
  }
  EXPECT_FALSE(refused);
  EXPECT_ERROR(client.write(mine, theirs, patience).throw_if_failed(), Errc::not_connected,
               "write 100000 bytes to " + address.to_string() + ": there is no connection");
}

}  // namespace
}  // namespace verbena::test
