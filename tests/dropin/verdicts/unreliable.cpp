// The sender of an unreliable message never learns of the receiver's trouble.

#include "station.hpp"

namespace verbena::test::ibv {
namespace {

IN_EACH_SETTING(Unreliable);

TEST_P(Unreliable, WhatTheReceiverCannotTakeIsDroppedAndItsReceiveServesTheNext) {
  const std::array<std::array<std::string, 2>, 5> mistakes{{
      {"write key=nothing", "is not registered"},
      {"write key=readable size=200", "lacks remote write"},
      {"write_imm key=nothing size=9", "is not registered"},
      {"send size=300", "path_mtu is 1024 and this one's is 256"},
      {"write size=9000", "path_mtu is 1024 and this one's is 256"},
  }};
  connect("uc", "", "mtu=256");
  for (const auto& [request, line] : mistakes) {
    const std::string before = b("memory at=100");
    b("receive size=100");
    EXPECT_EQ(a.run(request), request.starts_with("send") ? "send" : "write");
    EXPECT_TRUE(b.warns(line));
    EXPECT_EQ(a.run("send size=9"), "send");
    EXPECT_EQ(b("receives count=1"), "message:9") << "after " << request;
    EXPECT_EQ(b("memory at=100"), before) << "after " << request;
  }
  EXPECT_EQ(a("events") + b("events"), "nonenone");
}

TEST_P(Unreliable, SendsSucceedWhileThePeerIsNotReadyAndAfterItHasFailed) {
  open("uc", "uc");
  start(a);
  EXPECT_EQ(a.run("send"), "send");
  start(b);
  b("receive size=7");
  // The first may have been on its way, and a new link may be too.
  EXPECT_TRUE(eventually([&] { return a.run("send") != "send" || b("state") == "error"; }));
  EXPECT_EQ(b("receives count=1"), is_drop_in() ? "LOC_LEN" : "LOC_QP_OP");
  EXPECT_EQ(a.run("send"), "send");
  EXPECT_EQ(a.run("write"), "write");
  EXPECT_EQ(a("state"), "rts");
}

TEST_P(Unreliable, TheSendersPsnAdvancesWhetherOrNotThePeerIsThere) {
  for (const auto& [type, size, psns] :
       {std::tuple("uc", "3000", "sq_psn=13 rq_psn=0"), std::tuple("ud", "1000", "sq_psn=11 rq_psn=0")}) {
    open(type, type);
    start(a, "sq_psn=10");
    EXPECT_EQ(a.run(std::string("send size=") + size), "send");
    EXPECT_EQ(a("psns"), psns);
  }
}

TEST_P(Unreliable, ThePsnsNeedNotAgree) {
  connect("uc", "sq_psn=5000");
  b("receive");
  EXPECT_EQ(a.run("send"), "send");
  EXPECT_EQ(b("receives count=1"), "message:8");
}

}  // namespace
}  // namespace verbena::test::ibv
