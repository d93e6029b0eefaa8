#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "cli/command.hpp"
#include "copy/files.hpp"
#include "copy/protocol.hpp"
#include "mailbox.hpp"

namespace verbena::test {
namespace {

namespace fs = std::filesystem;

class Copy : public CommandTest {
 protected:
  static void transfer(const std::string& from, const std::string& to, const Words& options = {}) {
    Listening receiver(copy_receiver(to, options));
    EXPECT_TRUE(succeeded(run_command(copy_sender(receiver.address, from, options))));
    EXPECT_TRUE(succeeded(receiver.process.finish()));
  }

  static struct stat status_of(const std::string& path) {
    struct stat status{};
    EXPECT_EQ(::stat(path.c_str(), &status), 0) << path;
    return status;
  }

  // Copies a file of that mode to `out`, under umask 022, and returns the mode that `out` has then.
  mode_t mode_after_copying(mode_t mode) {
    fs::remove(inputs.path("in"));
    fs::permissions(inputs.write("in", "new"), fs::perms{mode});
    const mode_t before = ::umask(022);
    transfer(inputs.path("in"), outputs.path("out"));
    ::umask(before);
    return status_of(outputs.path("out")).st_mode & ALLPERMS;
  }
};
VERBENA_ON_EVERY_TARGET(Copy);

TEST_P(Copy, MovesEveryByteAtTheEdgesOfSlotAndWindow) {
  using cli::copy::slot_size;
  using cli::copy::window_size;
  for (const std::size_t size :
       std::array<std::size_t, 5>{0, 1, slot_size, window_size + 1, 3 * window_size - 1}) {
    const std::string content = patterned_text(size);
    transfer(inputs.write("in", content), outputs.path("a file, with spaces"));
    EXPECT_TRUE(outputs.read("a file, with spaces") == content) << size;
    EXPECT_EQ(outputs.names(), Words{"a file, with spaces"});
  }
}

TEST_P(Copy, AFolderTakesTheSendersNameAndNeverLosesAFile) {
  transfer(inputs.write("résumé 1.txt", "first"), outputs.path());
  const auto refusal = [&](const std::string& name) {
    Listening receiver(copy_receiver(outputs.path()));
    const Outcome sent = run_command(copy_sender(receiver.address, inputs.write(name, "second")));
    EXPECT_TRUE(failed_with(receiver.process.finish(), "")) << name;
    return sent;
  };
  EXPECT_TRUE(failed_with(refusal("résumé 1.txt"), "exists"));
  EXPECT_TRUE(failed_with(refusal(".profile"), "not a plain one"));
  EXPECT_TRUE(failed_with(refusal("two\nlines"), "not a plain one"));
  EXPECT_EQ(outputs.names(), Words{"résumé 1.txt"});
  EXPECT_EQ(outputs.read("résumé 1.txt"), "first");
}

TEST(CopyFolder, ANameCannotLeadOutOfIt) {
  const ScratchDirectory folder;
  for (const char* name : {"../x", "/tmp/x", "a/b", "..", ""}) {
    EXPECT_THROW(cli::copy::OutputFile(folder.path()).set_source_name(name), std::runtime_error) << name;
  }
}

TEST(CopyClient, WaitsForAListenerThatStartsLater) {
  const ScratchDirectory folder;
  EndpointGroup<> group;
  const auto placeholder = group.create_server_endpoint();
  placeholder->bind("127.0.0.1:0");
  const std::string port = std::to_string(placeholder->local_address().port());
  placeholder->close();

  ChildProcess sender = ChildProcess::command(
      verbena_with({"copy", folder.write("in", "early"), "127.0.0.1", port, "--timeout", "2m"}));
  EXPECT_TRUE(succeeded(run_command(verbena_with({"copy", "-l", "127.0.0.1:" + port, folder.path("out")}))));
  EXPECT_TRUE(succeeded(sender.finish()));
  EXPECT_EQ(folder.read("out"), "early");
}

TEST(CopyClient, TriesAgainOnlyAfterARefusal) {
  int attempts = 0;
  const auto connect = [&](Deadline) {
    throw Error(++attempts < 3 ? Errc::refused : Errc::rejected, "connect");
  };
  EXPECT_ERROR(cli::retry_while_refused(":1", connect), Errc::rejected, "connect");
  EXPECT_EQ(attempts, 3);
}

TEST(CopyClient, KeepsTryingForAllOfItsTime) {
  const auto connect = [](Deadline) { throw Error(Errc::refused, "connect"); };
  const Deadline earliest = Clock::now() + 1s;
  EXPECT_ERROR(cli::retry_while_refused(":1", connect, 1s), Errc::refused, "connect");
  EXPECT_GE(Clock::now(), earliest);
}

TEST_P(Copy, WorksWithoutCrc) {
  const std::string content = patterned_text(1 << 20);
  transfer(inputs.write("in", content), outputs.path("out"), {"--no-crc"});
  EXPECT_TRUE(outputs.read("out") == content);
}

TEST_P(Copy, AReplacedFileKeepsItsModeAndItsSymbolicLink) {
  const auto mode = fs::perms::owner_all;
  fs::permissions(outputs.write("real", "what was there before"), mode);
  fs::create_symlink("real", outputs.path("link"));
  transfer(inputs.write("in", "new"), outputs.path("link"));
  EXPECT_EQ(outputs.read("real"), "new");
  EXPECT_TRUE(fs::is_symlink(outputs.path("link")));
  EXPECT_EQ(fs::status(outputs.path("real")).permissions(), mode);
}

TEST_P(Copy, ANewFileHasTheModeOfItsSourceLessTheUmask) {
  for (const mode_t mode : {0600U, 0400U, 0666U, 04750U}) {
    EXPECT_EQ(mode_after_copying(mode), mode & 0755U);
    fs::remove(outputs.path("out"));
  }
}

TEST_P(Copy, AReplacedFileIsNoMoreReadableThanItWasOrThanItsSource) {
  fs::permissions(outputs.write("out", "old"), fs::perms{0664});
  EXPECT_EQ(mode_after_copying(0644), 0664U);
  EXPECT_EQ(mode_after_copying(0640), 0660U);
  EXPECT_EQ(mode_after_copying(0600), 0600U);
  EXPECT_EQ(mode_after_copying(0644), 0600U);
}

TEST_P(Copy, AReplacedFileKeepsItsOwnerAndGroup) {
  fs::permissions(outputs.write("out", "old"), fs::perms{0640});
  if (::chown(outputs.path("out").c_str(), 4001, 4002) != 0) {
    GTEST_SKIP() << "this process may not give a file away";
  }
  EXPECT_EQ(mode_after_copying(0644), 0640U);
  EXPECT_EQ(status_of(outputs.path("out")).st_uid, 4001U);
  EXPECT_EQ(status_of(outputs.path("out")).st_gid, 4002U);
}

TEST_P(Copy, AReplacedFileKeepsItsAccessControlList) {
  // The version, and then the tag, rights and id of: the owner, user 4001, the group, the mask and others.
  using List = std::array<std::uint16_t, 22>;
  constexpr std::uint16_t no = 0xFFFF;
  const List list{2, 0, 1, 6, no, no, 2, 4, 4001, 0, 4, 0, no, no, 16, 4, no, no, 32, 0, no, no};
  const char* const name = "system.posix_acl_access";
  if (::setxattr(outputs.write("out", "old").c_str(), name, list.data(), sizeof list, 0) != 0) {
    GTEST_SKIP() << "this file system has no such lists";
  }
  EXPECT_EQ(mode_after_copying(0644), 0640U);
  List kept{};
  ::getxattr(outputs.path("out").c_str(), name, kept.data(), sizeof kept);
  EXPECT_EQ(kept, list);
}

TEST_P(Copy, WhatComesWithNoModeIsPrivate) {
  Listening receiver(copy_receiver(outputs.path("out")));
  EXPECT_TRUE(succeeded(run_command(copy_sender(receiver.address, "-"))));
  EXPECT_TRUE(succeeded(receiver.process.finish()));
  EXPECT_EQ(status_of(outputs.path("out")).st_mode & ALLPERMS, 0600U);
}

TEST_P(Copy, NoMessageLandsInTheFileWhenStandardOutputIsClosed) {
  Listening receiver(Words{"sh", "-c", R"(exec "$@" >&-)", "sh"} + copy_receiver(outputs.path("out")));
  EXPECT_TRUE(succeeded(run_command(copy_sender(receiver.address, inputs.write("in", "new")))));
  receiver.process.finish();
  EXPECT_EQ(outputs.read("out"), "new");
}

TEST_P(Copy, AFileCanReplaceItself) {
  const std::string content = patterned_text(1 << 20);
  transfer(outputs.write("same", content), outputs.path("same"));
  EXPECT_TRUE(outputs.read("same") == content);
}

TEST_P(Copy, GoesFromPipeToPipeWithNothingAdded) {
  Listening receiver(copy_receiver("-"));
  ChildProcess sender = ChildProcess::command(copy_sender(receiver.address, "-"));
  sender.write_line("first");
  EXPECT_EQ(receiver.process.read_line(), "first");
  sender.write("second");
  const Outcome sent = sender.finish();
  EXPECT_TRUE(succeeded(sent));
  EXPECT_TRUE(sent.output.starts_with("sent 12 bytes")) << sent.output;
  EXPECT_EQ(receiver.process.finish().output, "second");
}

TEST_P(Copy, MemoryDoesNotGrowWithTheFile) {
  const std::string window = patterned_text(cli::copy::window_size);
  Listening receiver(copy_receiver("/dev/null"));
  ChildProcess sender = ChildProcess::command(copy_sender(receiver.address, "-"));
  const auto mapped_after = [&](std::size_t windows) {
    for (; windows > 0; --windows) {
      sender.write(window);
    }
    return writable_bytes(sender.pid()) + writable_bytes(receiver.process.pid());
  };
  const std::size_t before = mapped_after(2);
  EXPECT_LT(mapped_after(16), before + 6 * window.size());
  EXPECT_TRUE(succeeded(sender.finish()));
  EXPECT_TRUE(succeeded(receiver.process.finish()));
  EXPECT_TRUE(fs::is_character_file("/dev/null"));
}

TEST_P(Copy, ShowsProgressOnATerminal) {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  if (terminal < 0) {
    GTEST_SKIP() << "this machine has no pseudo-terminals";
  }
  std::array<char, 256> text{};
  ASSERT_EQ(unlockpt(terminal), 0);
  ASSERT_EQ(ptsname_r(terminal, text.data(), text.size()), 0);
  const Words on_terminal{"sh", "-c", R"(exec "$@" 2>"$0")", text.data()};

  Listening receiver(copy_receiver(outputs.path("out")));
  const std::string file = inputs.write("in", patterned_text(1 << 20));
  EXPECT_TRUE(succeeded(run_command(on_terminal + copy_sender(receiver.address, file))));
  ASSERT_GT(::read(terminal, text.data(), text.size() - 1), 0);
  close(terminal);
  EXPECT_NE(std::string_view(text.data()).find(" 25%  256 KiB of 1 MiB"), std::string::npos) << text.data();
}

// The receiver exits with 0 only if its own count and checksum are the sender's.
TEST(CopyOfAHugeFile, CountsPastFourGibibytes) {
  if (under_sanitizer() || in_guest()) {
    GTEST_SKIP() << "too slow here";
  }
  // The holes of a file in memory can be read without filling the page cache.
  const int sparse = memfd_create("sparse", MFD_CLOEXEC);
  ASSERT_EQ(pwrite(sparse, "after", 5, 4LL << 30U), 5);
  const std::string file = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(sparse);
  Listening receiver(verbena_with({"copy", "--listen", "127.0.0.1:0", "/dev/null"}));
  const Outcome sent =
      ChildProcess::command(verbena_with({"copy", "--to", receiver.address.to_string(), file}))
          .finish(5 * patience);
  close(sparse);
  EXPECT_TRUE(succeeded(sent));
  EXPECT_TRUE(sent.output.starts_with("sent 4294967301 bytes")) << sent.output;
  EXPECT_TRUE(succeeded(receiver.process.finish()));
}

}  // namespace
}  // namespace verbena::test
