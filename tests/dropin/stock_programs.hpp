#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "support/support.hpp"

namespace verbena::test {

/// Runs Debian's programs under `verbena run`: as an ordinary user, in a network of their own, and from a
/// copy of the command and its libraries in another place.
class StockTest : public ::testing::Test {
 public:
  /// It is quiet, since a request that has been held may well find that its peer has gone.
  static constexpr const char* check_options = "-q --check --suppressions stock.supp";
  /// In front of a line, it has `run` check the program.
  static std::string with_check() { return std::string("FLAGS='") + check_options + "'; "; }

 protected:
  static constexpr const char* server_address = "192.0.2.1";

  void SetUp() override;
  void TearDown() override;

  /// Starts a line of bash, in which `run` is `verbena run`, `$A` is the server's address and `$V` the
  /// command.
  ChildProcess start(const std::string& line, const NetworkNamespace& where) const;
  /// Starts a server, and returns once it listens: on TCP, or through the connection manager.
  [[nodiscard]] ChildProcess start_server(const std::string& line) const;
  /// Expects `line` to succeed, with no warning of verbena's.
  Outcome expect_to_run(const std::string& line,
                        const NetworkNamespace& where) const;  // NOLINT(modernize-use-nodiscard)
  static void expect_success(const Outcome& outcome);

  std::optional<NetworkNamespace> host;
  std::optional<NetworkNamespace> other_host;
  std::filesystem::path folder;  ///< Their home, and where they run.
};

/// Shell lines that start tgt with one disk. They set `target` and `client` to the names for a login.
inline const std::string iser_target = R"(
    export TGT_IPC_SOCKET=~/tgtd
    target=iqn.2026-01.example:disk client=iqn.2026-01.example:client
    truncate -s 4M disk
    run tgtd -f --iscsi portal=127.0.0.1:3261 --iser port=3260,pool_sz_mb=16 2>tgtd.log &
    until tgtadm --op show --mode system >/dev/null 2>&1; do sleep 0.05; done
    tgtadm --lld iser --tid 1 --op new --mode target -T $target
    tgtadm --lld iser --tid 1 --op new --mode logicalunit --lun 1 -b ~/disk
    tgtadm --lld iser --tid 1 --op bind --mode target -I ALL
    tgtadm --lld iser --tid 1 --op bind --mode target -Q $client)";

}  // namespace verbena::test
