#include "cli/command.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

namespace verbena::test {
namespace {

::testing::AssertionResult describe(bool as_expected, const Outcome& outcome) {
  return ::testing::AssertionResult(as_expected)
         << "the status was " << outcome.status << ", and stderr had '" << outcome.errors << "'";
}

SocketAddress announced_address(ChildProcess& process) {
  constexpr std::string_view prefix = "listening on ";
  const std::string line = process.read_error_line();
  if (!line.starts_with(prefix)) {
    throw std::runtime_error("it did not listen: " + line);
  }
  return SocketAddress::parse(line.substr(prefix.size()));
}

}  // namespace

Words operator+(Words left, const Words& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

Words verbena_with(const Words& arguments) {
  return Words{std::filesystem::read_symlink("/proc/self/exe").replace_filename("verbena")} + arguments;
}

::testing::AssertionResult succeeded(const Outcome& outcome) {
  return describe(outcome.status == 0 && outcome.errors.empty(), outcome);
}

::testing::AssertionResult failed_with(const Outcome& outcome, std::string_view cause, int status) {
  const std::string& errors = outcome.errors;
  return describe(outcome.status == status && errors.starts_with("verbena: ") &&
                      errors.find('\n') == errors.size() - 1 && errors.find(cause) != std::string::npos,
                  outcome);
}

::testing::AssertionResult json_holds(const std::string& text, const std::string& condition) {
  ChildProcess jq = ChildProcess::command({"jq", "--slurp", "--exit-status", condition});
  jq.write(text);
  const Outcome outcome = jq.finish();
  return ::testing::AssertionResult(outcome.status == 0) << outcome.errors << "in " << text;
}

Listening::Listening(const Words& command)
    : process(ChildProcess::command(command)), address(announced_address(process)) {}

ScratchDirectory::ScratchDirectory() {
  std::string name = std::filesystem::temp_directory_path() / "verbena-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), name);
  }
  root_ = name;
}

ScratchDirectory::~ScratchDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(root_, ignored);
}

std::string ScratchDirectory::write(const std::string& name, std::string_view content) const {
  std::ofstream(path(name), std::ios::binary) << content;
  return path(name);
}

std::string ScratchDirectory::read(const std::string& name) const {
  std::ostringstream content;
  content << std::ifstream(path(name), std::ios::binary).rdbuf();
  return content.str();
}

Words ScratchDirectory::names() const {
  Words names;
  for (const auto& entry : std::filesystem::directory_iterator(root_)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::string patterned_text(std::size_t size) {
  std::string text(size, '\0');
  fill_pattern(std::as_writable_bytes(std::span(text)), size);
  return text;
}

Words CommandTest::as_server(const Words& arguments) {
  return verbena_with(arguments + Words{"--transport", std::string(to_string(target().server))});
}

Words CommandTest::as_client(const Words& arguments) {
  return verbena_with(arguments + Words{"--transport", std::string(to_string(target().client))});
}

Words CommandTest::copy_receiver(const std::string& file, const Words& options) {
  return as_server(Words{"copy", "--listen", any_port(), file} + options);
}

Words CommandTest::copy_sender(const SocketAddress& address, const std::string& file, const Words& options) {
  return as_client(Words{"copy", "--to", address.to_string(), file} + options);
}

}  // namespace verbena::test
