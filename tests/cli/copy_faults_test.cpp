#include <fstream>

#include <thread>

#include "cli/command.hpp"
#include "copy/protocol.hpp"
#include "mailbox.hpp"

namespace verbena::test {
namespace {

namespace copy = cli::copy;

class CopyFaults : public CommandTest {
 protected:
  // A sender that has got well into a transfer, and waits for more input.
  static ChildProcess sender_in_mid_transfer(const Listening& receiver) {
    ChildProcess sender = ChildProcess::command(copy_sender(receiver.address, "-"));
    sender.write(std::string(copy::window_size, 'x'));
    return sender;
  }

  // Returns how the receiver ended.
  Outcome expect_both_to_fail(const Words& receiver_command, std::string_view cause) const {
    Listening receiver(receiver_command);
    const std::string file = inputs.write("in", patterned_text(3 * copy::window_size));
    EXPECT_TRUE(failed_with(run_command(copy_sender(receiver.address, file)), cause));
    Outcome outcome = receiver.process.finish();
    EXPECT_TRUE(failed_with(outcome, cause));
    return outcome;
  }

  // Plays the sender up to the grant, and then sends `message`.
  void expect_refusal_of(const copy::Message& message, std::string_view cause) const {
    Listening receiver(copy_receiver(outputs.path("out")));
    EndpointGroup<cli::Mailbox> group({.transports = target().client});
    const auto sender = group.create_endpoint();
    sender->set_patience(patience);
    sender->connect(receiver.address, patience, {.parameters = {.private_data = copy::greeting}});
    sender->send(copy::encode(copy::Offer{UINT64_MAX}));
    copy::expect<copy::Grant>(copy::decode(sender->receive()));
    sender->send(encode(message));
    EXPECT_TRUE(std::holds_alternative<copy::Failure>(copy::decode(sender->receive())));
    sender->close();
    EXPECT_TRUE(failed_with(receiver.process.finish(), cause));
    EXPECT_EQ(outputs.names(), Words{});
  }
};
VERBENA_ON_EVERY_TARGET(CopyFaults);

TEST_P(CopyFaults, AFileThatCannotBeUsedIsReportedBeforeAnyConnection) {
  const SocketAddress nowhere = SocketAddress::loopback(AddressFamily::ipv4);
  EXPECT_TRUE(failed_with(run_command(copy_sender(nowhere, inputs.path("absent"))), "absent: No such file"));
  EXPECT_TRUE(failed_with(run_command(copy_sender(nowhere, inputs.path())), "is a directory"));
  EXPECT_TRUE(failed_with(run_command(copy_receiver(outputs.path("absent/out"))), "out: No such file"));
  EXPECT_TRUE(failed_with(run_command(copy_receiver(outputs.path("none/"))), "No such file"));
}

TEST_P(CopyFaults, ABusyPortIsReportedAndLeavesNoFile) {
  const Listening first(copy_receiver(outputs.path("first")));
  EXPECT_TRUE(failed_with(
      run_command(as_server({"copy", "--listen", first.address.to_string(), outputs.path("second")})),
      first.address.to_string()));
  EXPECT_EQ(outputs.names(), Words{});
}

TEST_P(CopyFaults, AFullDiskFailsBothSidesAndLeavesNothing) {
  const Words own_mounts{"unshare", "--mount", "--map-root-user"};
  if (run_command(own_mounts + Words{"true"}).status != 0) {
    GTEST_SKIP() << "this process may not make a mount namespace";
  }
  const Words on_small_disk{"sh", "-c",
                            R"(mount -t tmpfs -o size=1m none "$0" && "$@"; s=$?; ls -A "$0"; exit $s)",
                            outputs.path()};
  EXPECT_EQ(
      expect_both_to_fail(own_mounts + on_small_disk + copy_receiver(outputs.path("out")), "No space left")
          .output,
      "");
}

TEST_P(CopyFaults, AFailedWriteToADeviceFailsBothSides) {
  expect_both_to_fail(copy_receiver("/dev/full"), "cannot write /dev/full: No space left");
}

TEST_P(CopyFaults, AFileThatChangesWhileItIsReadFailsBothSides) {
  Listening receiver(copy_receiver("-"));
  const std::string file = inputs.write("in", "first\n" + std::string(2 * copy::window_size, 'x'));
  ChildProcess sender = ChildProcess::command(copy_sender(receiver.address, file));
  EXPECT_EQ(receiver.process.read_line(), "first");  // The rest waits for room in the pipe.
  std::ofstream(file, std::ios::app) << "more";
  EXPECT_TRUE(failed_with(receiver.process.finish(), "changed while"));
  EXPECT_TRUE(failed_with(sender.finish(), "changed while"));
}

TEST_P(CopyFaults, ASendersDeathLeavesTheOldFileAsItWas) {
  Listening receiver(copy_receiver(outputs.write("out", "precious")));
  ChildProcess sender = sender_in_mid_transfer(receiver);
  EXPECT_EQ(outputs.read("out"), "precious");
  sender.kill();
  EXPECT_TRUE(failed_with(receiver.process.finish(), target().host));
  EXPECT_EQ(outputs.read("out"), "precious");
  EXPECT_EQ(outputs.names(), Words{"out"});
}

TEST_P(CopyFaults, AReceiversDeathLeavesNoFileAndEndsASenderThatWaitsForInput) {
  Listening receiver(copy_receiver(outputs.path("out")));
  ChildProcess sender = sender_in_mid_transfer(receiver);
  receiver.process.kill();
  EXPECT_TRUE(sender.read_error_line().starts_with("verbena: "));
  EXPECT_EQ(sender.wait(), 1);
  EXPECT_EQ(outputs.names(), Words{});
}

TEST_P(CopyFaults, ASenderThatFallsSilentIsGivenUpOn) {
  Listening receiver(copy_receiver(outputs.path("out"), {"--timeout", "0.1"}));
  EndpointGroup<cli::Mailbox> group({.transports = target().client});
  const auto sender = group.create_endpoint();
  sender->connect(receiver.address, patience, {.parameters = {.private_data = copy::greeting}});
  sender->send(copy::encode(copy::Offer{}));
  EXPECT_TRUE(failed_with(receiver.process.finish(), "--timeout"));
  EXPECT_EQ(outputs.names(), Words{});
}

TEST_P(CopyFaults, ASenderThatWaitsForInputIsNotSilent) {
  Listening receiver(copy_receiver(outputs.path("out"), {"--timeout", "2"}));
  ChildProcess sender = sender_in_mid_transfer(receiver);
  std::this_thread::sleep_for(2500ms);
  sender.write("end");
  EXPECT_TRUE(succeeded(sender.finish()));
  EXPECT_TRUE(succeeded(receiver.process.finish()));
  EXPECT_TRUE(outputs.read("out") == std::string(copy::window_size, 'x') + "end");
}

TEST_P(CopyFaults, ASecondSenderIsRefusedAndTheFirstCarriesOn) {
  Listening receiver(copy_receiver(outputs.path("out")));
  ChildProcess first = sender_in_mid_transfer(receiver);
  EXPECT_TRUE(
      failed_with(run_command(copy_sender(receiver.address, inputs.write("in", "other"))), "connect to"));
  EXPECT_TRUE(succeeded(first.finish()));
  EXPECT_TRUE(outputs.read("out") == std::string(copy::window_size, 'x'));
}

TEST_P(CopyFaults, AWrongChecksumLeavesNoFile) { expect_refusal_of(copy::End{{.checksum = 1}}, "checksum"); }

TEST_P(CopyFaults, AChunkLargerThanItsSlotLeavesNoFile) {
  expect_refusal_of(copy::Chunk{UINT32_MAX}, "does not fit");
}

TEST_P(CopyFaults, AMessageOutOfTurnLeavesNoFile) { expect_refusal_of(copy::Stored{}, "out of turn"); }

}  // namespace
}  // namespace verbena::test
