#include "script.hpp"

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <deque>
#include <initializer_list>
#include <random>

namespace verbena::test::ibv {
namespace {

using std::to_string;

/// The standard's distributions differ between libraries, and a seed is to mean the same everywhere.
class Chance {
 public:
  explicit Chance(std::uint64_t seed) : engine_(seed) {}

  std::uint32_t below(std::uint32_t end) { return static_cast<std::uint32_t>(engine_() % end); }
  bool one_in(std::uint32_t count) { return below(count) == 0; }
  template <typename Value>
  Value among(std::initializer_list<Value> values) {
    return *(values.begin() + below(static_cast<std::uint32_t>(values.size())));
  }
  std::string word(std::initializer_list<const char*> words) { return among(words); }
  std::string setting(const std::string& name, std::initializer_list<std::uint32_t> values) {
    return " " + name + "=" + to_string(among(values));
  }

 private:
  std::mt19937_64 engine_;
};

/// The pieces of a list are worked out in their order, unlike the operands of `+`.
std::string line(std::initializer_list<std::string> pieces) {
  std::string text;
  for (const std::string& piece : pieces) {
    text += piece;
  }
  return text;
}

Script verbs_script(const std::string& opening) {
  return {.opening = opening, .questions = {"sends", "receives", "state", "events", "memory"}};
}

class TrafficWriter {
 public:
  explicit TrafficWriter(std::uint64_t seed) : chance_(seed) {}

  Script write() && {
    const bool is_mismatched = type_ != "ud" && chance_.one_in(6);
    connect(is_mismatched);
    for (int count = 0; count < 10 && !is_mismatched; ++count) {
      from_ = chance_.below(2);
      if (chance_.one_in(5) && type_ == "rc") {
        use_window();
      } else {
        transfer();
      }
    }
    from_ = is_mismatched ? 0 : chance_.below(2);
    if (is_mismatched) {
      make_receive(4000);
      post(chance_.word({"send", "write", type_ == "rc" ? "add" : "write_imm"}));
      post(line({"write", chance_.setting("size", {8, 256, 257, 3000})}));
    } else {
      make_mistake();
    }
    add(from_, "receive id=" + to_string(++id_));
    return std::move(script_);
  }

 private:
  struct Side {
    std::deque<std::uint32_t> receives;
    std::array<std::uint32_t, 2> tags{};
    std::array<bool, 2> is_bound{};
  };

  void add(std::size_t station, const std::string& order) { script_.steps.push_back({station, order}); }
  void post(const std::string& request) { add(from_, "post " + request + " id=" + to_string(++id_)); }
  Side& peer() { return sides_.at(1 - from_); }
  [[nodiscard]] std::uint32_t header() const { return type_ == "ud" ? 40 : 0; }

  void connect(bool is_mismatched) {
    const std::string psn = to_string(chance_.among({0U, 77U, 0xfffffeU}));
    const std::string terms = " rnr_retry=1 rnr_timer=1 timeout=10 sq_psn=" + psn + " rq_psn=" + psn;
    const std::string mismatch =
        is_mismatched ? chance_.word({" mtu=256", " reads=0", " rights=0", " rights=4"}) : "";
    for (const char* state : {"init", "rtr", "rts"}) {
      add(0, line({"modify ", state, terms}));
      add(1, line({"modify ", state, terms, mismatch}));
    }
  }

  // A datagram's header lands where nothing is compared.
  void make_receive(std::uint32_t size, const std::string& settings = "") {
    add(1 - from_, line({"receive size=", to_string(size + header()), " at=", to_string(8192 - header()),
                         chance_.setting("pieces", {1, 2}), settings, " id=", to_string(++id_)}));
    peer().receives.push_back(size);
  }
  /// Returns the room in the receive that the next message takes.
  std::uint32_t take_receive() {
    while (peer().receives.empty() || chance_.one_in(4)) {
      make_receive(chance_.among({0U, 8U, 100U, 1024U, 3000U}));
    }
    const std::uint32_t size = peer().receives.front();
    peer().receives.pop_front();
    return size;
  }

  void transfer() {
    const std::string opcode =
        type_ == "ud"   ? chance_.word({"send", "send_imm"})
        : type_ == "uc" ? chance_.word({"send", "send_imm", "write", "write_imm"})
                        : chance_.word({"send", "send_imm", "write", "write_imm", "read", "add", "swap"});
    if (opcode == "add" || opcode == "swap") {
      return post(line({opcode, chance_.setting("to", {0, 8, 4088}), chance_.setting("at", {0, 24})}));
    }
    const std::uint32_t room = opcode.starts_with("send") || opcode.ends_with("imm") ? take_receive() : 0;
    const std::uint32_t wanted = chance_.among({0U, 1U, 32U, 33U, 64U, 1023U, 1024U, 1025U, 3000U});
    const std::uint32_t size = std::min(type_ == "ud" ? std::min(wanted, 1024U) : wanted,
                                        opcode.starts_with("send") ? room : wanted);
    const std::uint32_t may_inline = size <= 64 && opcode != "read" ? IBV_SEND_INLINE : 0;
    post(line({opcode, " size=", to_string(size), chance_.setting("at", {0, 3, 4000}),
               chance_.setting("to", {0, 5, 4090}), chance_.setting("pieces", {1, 2}),
               chance_.setting("immediate", {0, 0x01020304}),
               chance_.setting("flags", {0, 0, may_inline, IBV_SEND_FENCE, IBV_SEND_SOLICITED})}));
  }

  void use_window() {
    const std::uint32_t index = chance_.below(2);
    Side& own = sides_.at(from_);
    const auto key = [&] {
      return " key=window" + to_string(index + 1) + " tag=" + to_string(own.tags.at(index));
    };
    if (!own.is_bound.at(index) || (index == 0 && chance_.one_in(3))) {
      ++own.tags.at(index);
      own.is_bound.at(index) = true;
      post("bind" + key());
    }
    from_ = 1 - from_;
    post(line({chance_.word({"write", "read", "add"}), key(), chance_.setting("to", {0, 4088})}));
    if (index == 1 && chance_.one_in(2)) {
      own.is_bound[1] = false;
      if (chance_.one_in(2)) {
        take_receive();
        post("send_inv size=0" + key());
      } else {
        from_ = 1 - from_;
        post("invalidate" + key());
      }
    }
  }

  void make_mistake() {
    const std::string sent = chance_.word({"send", "send_imm"});
    const std::string one_sided = type_ == "rc" ? chance_.word({"write", "write_imm", "read", "add"})
                                                : chance_.word({"write", "write_imm"});
    const std::uint32_t kind = chance_.below(type_ == "ud" ? 6 : 10);
    // What is wrong with a receive needs it to be the next.
    while (kind < 3 && !peer().receives.empty()) {
      peer().receives.pop_front();
      post("send size=0");
    }
    if (kind != 0) {
      make_receive(100, kind == 2 ? chance_.word({" memory=readable", " memory=nothing"}) : "");
    }
    const std::array<std::string, 10> mistakes{
        sent,
        sent + " size=101",
        sent,
        line({sent, chance_.word({" memory=nothing", " at=16380"})}),
        line({sent, chance_.word({" pieces=40", " size=2000 flags=8"})}),
        type_ == "ud" ? chance_.word({"send qkey=5", "send size=5000", "write"})
                      : chance_.word({"read memory=readable", "add to=4", "add memory=readable"}),
        line({one_sided,
              chance_.word({" key=nothing", " key=private", " key=window1 tag=99", " key=window2 tag=99"})}),
        line({one_sided, chance_.word({" to=16384", " to=16380", " to=0xffffff00"})}),
        line({one_sided, " key=readable"}),
        chance_.word(
            {"bind key=window2 memory=private", "bind key=window1 at=16000", "invalidate key=nothing"})};
    post(mistakes.at(kind));
  }

  Chance chance_;
  std::string type_ = chance_.word({"rc", "rc", "rc", "uc", "ud"});
  Script script_ = verbs_script(type_ + chance_.setting("srq", {0, 0, 0, 1}) + " slots=64");
  std::array<Side, 2> sides_;
  std::size_t from_ = 0;
  std::uint32_t id_ = 0;
};

std::string other_call(Chance& chance) {
  constexpr std::uint32_t absurd = 1U << 30U;
  const std::array calls{
      line({"create_cq", chance.setting("value", {0, 1, 100, absurd})}),
      line({"resize_cq", chance.setting("value", {0, 100, 1000, absurd})}),
      line({"reg_mr value=", to_string(chance.below(32)), chance.setting("size", {1, 4096})}),
      line({"create_qp", chance.setting("value", {0, 1, 100, absurd}),
            chance.setting("pieces", {0, 1, 4, 1000})}),
      line({"create_srq", chance.setting("value", {0, 1, 100, absurd}),
            chance.setting("pieces", {0, 1, 4, 1000})}),
      line({"arm_srq", chance.setting("value", {0, 2, absurd})}),
      line({"create_ah", chance.setting("value", {0, 1, 2})}),
      line({"query_port", chance.setting("value", {0, 1, 2})}),
      chance.word({"destroy_cq", "dealloc_pd"})};
  return "call " + calls.at(chance.below(calls.size()));
}

}  // namespace

Script traffic_script(std::uint64_t seed) { return TrafficWriter(seed).write(); }

Script transition_script(std::uint64_t seed) {
  Chance chance(seed);
  Script script =
      verbs_script(line({chance.word({"rc", "uc", "ud"}), chance.setting("srq", {0, 0, 1}), " slots=15"}));
  constexpr std::array way{"init", "rtr", "rts", "error", "reset"};
  constexpr std::uint32_t attribute_bits = 21;
  std::size_t next = 0;
  for (std::uint32_t id = 1; id <= 24; ++id) {
    const std::string ahead = std::string("modify ") + way.at(next % way.size());
    const std::array orders{
        ahead,
        ahead,
        line({ahead, " toggle=", to_string(1U << chance.below(attribute_bits))}),
        line({ahead, chance.word({" port=0", " port=2", " mtu=8192", " timeout=32", " reads=255"})}),
        std::string("modify ") + way.at(chance.below(way.size())),
        line({"receive id=", to_string(id), chance.setting("pieces", {0, 1, 2, 3})}),
        other_call(chance)};
    const std::uint32_t choice = chance.below(orders.size());
    next += choice < 2 ? 1 : 0;
    script.steps.push_back({0, orders.at(choice)});
  }
  return script;
}

Script manager_script(std::uint64_t seed) {
  Chance chance(seed);
  const std::string port = " port=" + to_string(7000 + (seed % 1000));
  const auto terms = [&](std::uint32_t most_data) {
    return line({chance.setting("data", {0, 1, 10, 20, 33, most_data, most_data, most_data + 1}),
                 chance.setting("depth", {0, 1, 8}), chance.setting("resources", {0, 1, 8})});
  };
  const std::vector<Script::Step> usual{
      {1, "bind" + port},
      {1, "listen"},
      {0, "resolve" + port},
      {0, "route"},
      {0, "queue_pair"},
      {0, "connect" + terms(56)},
      {1, "queue_pair"},
      {1, chance.one_in(4) ? "reject" + terms(148) : "accept" + terms(196)},
      {chance.below(2), chance.word({"disconnect", "disconnect", "destroy"})},
      {0, "disconnect"},
      {1, "disconnect"}};
  Script script{.opening = "rc", .questions = {"cm events", "cm state"}};
  for (const Script::Step& step : usual) {
    if (chance.one_in(5)) {
      const Script::Step& stray = usual.at(chance.below(static_cast<std::uint32_t>(usual.size())));
      script.steps.push_back({stray.station, "cm " + stray.order});
    }
    if (!chance.one_in(40)) {
      script.steps.push_back({step.station, "cm " + step.order});
    }
  }
  return script;
}

}  // namespace verbena::test::ibv
