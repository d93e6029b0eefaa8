#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "support/support.hpp"
#include "verbena/endpoints/endpoint_group.hpp"

namespace verbena::test {

using Words = std::vector<std::string>;

Words operator+(Words left, const Words& right);

/// The command line that runs this build's `verbena` with `arguments`.
Words verbena_with(const Words& arguments);

/// Whether it exited with 0, and had nothing to say on stderr.
::testing::AssertionResult succeeded(const Outcome& outcome);
/// Whether it exited with `status` after exactly one line on stderr, which contains `cause`.
::testing::AssertionResult failed_with(const Outcome& outcome, std::string_view cause, int status = 1);

/// Whether the jq expression `condition` holds for the array of all the JSON values in `text`.
::testing::AssertionResult json_holds(const std::string& text, const std::string& condition);

/// A command that was told to listen on port 0, and does.
struct Listening {
  explicit Listening(const Words& command);

  ChildProcess process;
  SocketAddress address;
};

/// A new, empty directory, which the destructor removes.
class ScratchDirectory {
 public:
  ScratchDirectory();
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory();

  [[nodiscard]] std::string path(const std::string& name = {}) const { return root_ / name; }
  /// Makes a file, and returns its path.
  std::string write(const std::string& name, std::string_view content) const;  // NOLINT(*-nodiscard)
  [[nodiscard]] std::string read(const std::string& name) const;
  /// What it holds, hidden files too, in order.
  [[nodiscard]] Words names() const;

 private:
  std::filesystem::path root_;
};

/// make_pattern(), as a string.
std::string patterned_text(std::size_t size);

/// A suite that runs the command on every target.
class CommandTest : public TargetTest {
 protected:
  [[nodiscard]] static Words as_server(const Words& arguments);
  [[nodiscard]] static Words as_client(const Words& arguments);
  [[nodiscard]] static std::string any_port() { return target().address().to_string(); }

  [[nodiscard]] static Words copy_receiver(const std::string& file, const Words& options = {});
  [[nodiscard]] static Words copy_sender(const SocketAddress& address, const std::string& file,
                                         const Words& options = {});

  ScratchDirectory inputs;
  ScratchDirectory outputs;
};

}  // namespace verbena::test
