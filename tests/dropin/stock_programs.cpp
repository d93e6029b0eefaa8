#include "stock_programs.hpp"

#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>

namespace verbena::test {
namespace {

namespace fs = std::filesystem;

bool has_line(const fs::path& file, const std::function<bool(const std::string&)>& matches) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (matches(line)) {
      return true;
    }
  }
  return false;
}

/// Not counting the sockets on which queue pairs are called, or the TCP ports that stand for a listener's.
bool somebody_listens(pid_t member) {
  const fs::path tables = "/proc/" + std::to_string(member) + "/net";
  const auto listens_on_tcp = [](const std::string& line) {
    std::string ignored;
    std::string local;
    std::string state;
    std::istringstream(line) >> ignored >> local >> ignored >> state;
    const unsigned long port = state == "0A" ? std::stoul(local.substr(local.find(':') + 1), nullptr, 16) : 0;
    return port != 0 && (port < 20480 || port >= 28672);
  };
  return has_line(tables / "tcp", listens_on_tcp) || has_line(tables / "tcp6", listens_on_tcp) ||
         has_line(tables / "unix", [](const std::string& line) {
           return line.find(" 00010000 ") != std::string::npos &&
                  line.find("@verbena/") != std::string::npos && line.find("/qp/") == std::string::npos;
         });
}

}  // namespace

void StockTest::SetUp() {
  if (under_sanitizer()) {
    GTEST_SKIP() << "a stock program cannot load libraries that are built with a sanitizer";
  }
  if (const auto reason = NetworkNamespace::why_unavailable()) {
    GTEST_SKIP() << *reason;
  }
  host.emplace();
  other_host.emplace();
  host->link(std::string(server_address) + "/24", *other_host, "192.0.2.2/24");

  std::string name = fs::temp_directory_path() / "verbena-XXXXXX";
  folder = ::mkdtemp(name.data());
  fs::permissions(folder, fs::perms::all);
  const fs::path built = fs::path(VERBENA_COMMAND).parent_path().parent_path();
  fs::create_directories(folder / "bin");
  fs::create_directories(folder / "lib");
  fs::copy(VERBENA_COMMAND, folder / "bin");
  fs::copy(PROGRAMS_FOLDER "/stock.supp", folder);
  fs::copy(built / "lib/verbena", folder / "lib/verbena",
           fs::copy_options::recursive | fs::copy_options::copy_symlinks);
}

void StockTest::TearDown() {
  if (!folder.empty()) {
    fs::remove_all(folder);
  }
}

ChildProcess StockTest::start(const std::string& line, const NetworkNamespace& where) const {
  // With a PID namespace's first process, all that it started ends too.
  return ChildProcess::command(
      {"unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "setpriv", "--reuid=daemon",
       "--regid=daemon", "--clear-groups", "--pdeathsig=KILL", "bash", "-c",
       R"(cd ~; run() { "$V" run $FLAGS -- "$@"; }; )" + line + "; exit"},
      {.environment = {"PATH=/usr/bin:/usr/sbin", "HOME=" + folder.string(), "TMPDIR=" + folder.string(),
                       "V=" + (folder / "bin/verbena").string(), std::string("A=") + server_address},
       .network = &where});
}

ChildProcess StockTest::start_server(const std::string& line) const {
  ChildProcess server = start(line, *host);
  if (!eventually([&] { return somebody_listens(server.pid()); })) {
    server.signal(SIGKILL);
    ADD_FAILURE() << "the server does not listen: " << server.finish().errors;
  }
  return server;
}

void StockTest::expect_success(const Outcome& outcome) {
  EXPECT_EQ(outcome.status, 0) << outcome.output << outcome.errors;
  std::istringstream lines(outcome.errors);
  for (std::string line; std::getline(lines, line);) {
    // Several of these programs do destroy a parent before its children.
    EXPECT_TRUE(!line.starts_with("verbena warning") || line.find("is still in use") != std::string::npos)
        << line;
  }
}

Outcome StockTest::expect_to_run(const std::string& line, const NetworkNamespace& where) const {
  Outcome outcome = start(line, where).finish(4 * patience);
  expect_success(outcome);
  return outcome;
}

}  // namespace verbena::test
