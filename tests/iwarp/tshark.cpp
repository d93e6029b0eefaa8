#include <fmt/format.h>

#include <thread>

#include "foreign_peer.hpp"

namespace verbena::test {
namespace {

/// Passes one connection's bytes on until either side hangs up, and returns them as text2pcap reads them.
std::string relay(const ForeignPeer& client, const ForeignPeer& server) {
  std::string dump;
  std::array<pollfd, 2> ends{{{client.descriptor(), POLLIN, 0}, {server.descriptor(), POLLIN, 0}}};
  while (base::poll_until(ends, Clock::now() + patience)) {
    const bool from_client = ends[0].revents != 0;
    const std::vector<std::byte> bytes = (from_client ? client : server).take_some(60'000);
    if (bytes.empty()) {
      break;
    }
    dump += from_client ? "I 000000" : "O 000000";
    for (const std::byte byte : bytes) {
      dump += fmt::format(" {:02x}", static_cast<unsigned>(byte));
    }
    dump += '\n';
    (from_client ? server : client).put(iwarp::Bytes(bytes));
  }
  return dump;
}

/// One of each message, and a Terminate to end with.
void converse(Side& client, Side& server) {
  const MemoryRegion ours = client.pattern(100'001, 1);
  const RemoteBuffer theirs = server.memory(100'001).remote();
  const Slice word = ours.slice(0, 8);
  for (const SendRequest& message : {send(ours), send(ours.slice(0, 5)).solicited(),
                                     send(word).with_immediate(1), write(word, theirs).with_immediate(2)}) {
    server.post(receive(server.memory(100'001)));
    client.run(message);
    EXPECT_TRUE(server.next_receive().is_success());
  }
  client.run(write(ours, theirs));
  client.run(read(ours, theirs));
  client.run(fetch_add(word, theirs, 1));
  client.run(compare_swap(word, theirs, 1, 2));
  RemoteBuffer wrong = theirs;
  ++wrong.key;
  EXPECT_TRUE(is_refused(client, read(word, wrong), CompletionStatus::remote_access_error));
}

std::string record_conversation() {
  const Listener listener(tcp_target());
  const ForeignListener tap;
  std::string dump;
  std::jthread relaying([&] { dump = relay(tap.accept(), ForeignPeer::dial(listener.port())); });
  Side client = Side::resolve(tcp_target(), tcp_target().address(tap.port()));
  client.id.connect(patience, {.private_data = "hello"});
  Side server = listener.accept();
  client.await(EventType::established);
  converse(client, server);
  relaying.join();
  return dump;
}

std::size_t count_of(std::string_view word, std::string_view text) {
  std::size_t count = 0;
  for (std::size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
    ++count;
  }
  return count;
}

TEST(Tshark, DecodesEveryMessageWithAGoodCrc) {
  const std::string pipeline =
      "text2pcap -q -D -T 40000,7471 - - | tshark -r - -o tcp.try_heuristic_first:TRUE "
      "--disable-protocol rpcordma --disable-protocol smb_direct -O iwarp_mpa,iwarp_ddp_rdmap";
  ChildProcess tshark = ChildProcess::command({"bash", "-o", "pipefail", "-c", pipeline});
  tshark.write(record_conversation());
  const Outcome outcome = tshark.finish(4 * patience);
  ASSERT_EQ(outcome.status, 0) << outcome.errors;

  const std::string& text = outcome.output;
  for (const char* expected :
       {"Request frame header", "Reply frame header", "OpCode: Write (", "OpCode: Read Request (",
        "OpCode: Read Response (", "OpCode: Send (", "OpCode: Send with SE (", "OpCode: Atomic Request (",
        "OpCode: Atomic Response (", "OpCode: Terminate (", "Invalid STag"}) {
    EXPECT_NE(count_of(expected, text), 0) << expected;
  }
  EXPECT_EQ(count_of("Good CRC32", text), count_of("ULPDU length", text));
  EXPECT_EQ(count_of("Bad CRC32", text) + count_of("Malformed", text), 0);
  if (HasFailure()) {
    ADD_FAILURE() << text;
  }
}

}  // namespace
}  // namespace verbena::test
