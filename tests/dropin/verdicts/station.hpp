#pragma once

#include <array>
#include <string>

#include "../verbs/fixture.hpp"

// A station is a process with one queue pair, which does as it is told and answers each order with a line. No
// answer holds a number that the device has chosen, so those of two devices can be compared.
//
// - open rc|uc|ud [srq=1] [slots=]: starts afresh, in RESET.
// - modify init|rtr|rts|error|reset: with any of rights, mtu, rq_psn, sq_psn, reads, rnr_timer, rnr_retry and
//   timeout. `toggle` names bits to flip in the right mask.
// - receive: with size, at, memory and pieces.
// - post OPCODE: with those and flags; and with key and to, for the peer's side.
// - settle: waits for the completions of all that has been posted.
// - sends, receives, events: what has come since they were last asked. `count` waits for as many.
// - state, memory.
// - psns: what ibv_query_qp() reports, as settings for `modify`.
// - call NAME: one of the other verbs, on the station's objects.
// - cm CALL|events|state: see ManagerRig.
//
// `memory` and `key` name a region: `open` has every right, `readable` only remote read, `private` only local
// write, and `nothing` does not exist. A key may also be `window1` or `window2`, by type, with its `tag`.

namespace verbena::test::ibv {

enum class Setting : std::uint8_t {
  one_host,
  two_hosts,  ///< Each station is a host of its own, by its loopback address.
  kernel,     ///< On the device that VERBENA_TEST_DEVICE names.
};

inline std::ostream& operator<<(std::ostream& out, Setting setting) {
  return out << std::array{"one_host", "two_hosts", "kernel"}.at(static_cast<std::size_t>(setting));
}

class Station {
 public:
  explicit Station(const ChildOptions& options) : process(ChildProcess::peer("station", {}, options)) {}

  std::string operator()(const std::string& order) {
    process.write_line(order);
    return process.read_line();
  }
  /// Posts a request, and returns its completion.
  std::string run(const std::string& request) {
    const std::string posted = (*this)("post " + request);
    return posted == "ok" ? (*this)("sends count=1") : posted;
  }
  /// Whether the next line that the device writes has `part`. The kernel writes none.
  ::testing::AssertionResult warns(const std::string& part) {
    return is_drop_in() ? says(process.read_error_line(), part) : ::testing::AssertionSuccess();
  }

  ChildProcess process;
};

/// Two that know each other.
struct Stations {
  explicit Stations(Setting setting);
  Stations(const ChildOptions& first, const ChildOptions& second) : a(first), b(second) {}

  void open(const std::string& first, const std::string& second);
  /// Takes one from RESET to RTS.
  static void start(Station& station, const std::string& settings = "");
  void connect(const std::string& type, const std::string& first = "", const std::string& second = "") {
    open(type, type);
    start(a, first);
    start(b, second);
  }

  Station a;
  Station b;
};

/// For what must hold wherever the peer is.
class InEachSetting : public ::testing::TestWithParam<Setting>, protected Stations {
 public:
  static auto settings() {
    return ::testing::ValuesIn(is_drop_in() ? std::vector{Setting::one_host, Setting::two_hosts}
                                            : std::vector{Setting::kernel});
  }

 protected:
  InEachSetting() : Stations(GetParam()) {}
};

}  // namespace verbena::test::ibv

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is the name of a class.
#define IN_EACH_SETTING(Suite)           \
  class Suite : public InEachSetting {}; \
  INSTANTIATE_TEST_SUITE_P(, Suite, InEachSetting::settings(), ::testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)
