// Programs that lean on an adapter's habits, and so would fail only now and then.

#include "stock_programs.hpp"

namespace verbena::test {
namespace {

class Applications : public StockTest {};

TEST_F(Applications, TgtTakesAHundredIserLogins) {
  const Outcome outcome = expect_to_run("set -e" + iser_target + R"(
    for _ in {1..100}; do run iscsi-readcapacity16 -s -i $client iser://$A/$target/1; done | uniq -c
    grep verbena tgtd.log >&2 || true)",
                                        *host);
  EXPECT_EQ(outcome.output, "    100 4194304\n");
}

TEST_F(Applications, GlooSumsTwentyTimesAmongThreeRanks) {
  std::filesystem::copy(GLOO_ALLREDUCE, folder / "allreduce");
  const Outcome outcome = expect_to_run(R"(
    for round in {1..20}; do
      mkdir $round
      for rank in 0 1 2; do run ./allreduce $rank 3 $round && echo done & done
      wait
    done | sort | uniq -c)",
                                        *host);
  EXPECT_EQ(outcome.output, "     60 done\n") << outcome.errors;
}

TEST_F(Applications, TheCheckRaisesNoFalseAlarmInTgtOrGloo) {
  std::filesystem::copy(GLOO_ALLREDUCE, folder / "allreduce");
  const Outcome outcome = expect_to_run(with_check() + R"(run bash -ec '
    export TGT_IPC_SOCKET=~/tgtd
    target=iqn.2026-01.example:disk
    truncate -s 4M disk
    tgtd -f --iscsi portal=127.0.0.1:3261 --iser port=3260,pool_sz_mb=16 2>tgtd.log &
    server=$!
    until tgtadm --op show --mode system >/dev/null 2>&1; do sleep 0.05; done
    tgtadm --lld iser --tid 1 --op new --mode target -T $target
    tgtadm --lld iser --tid 1 --op new --mode logicalunit --lun 1 -b ~/disk
    tgtadm --lld iser --tid 1 --op bind --mode target -I ALL
    tgtadm --lld iser --tid 1 --op bind --mode target -Q $target
    iscsi-readcapacity16 -s -i $target iser://$A/$target/1
    kill -KILL $server
    mkdir meeting
    for rank in 0 1 2; do ./allreduce $rank 3 meeting && echo done & done
    wait')",
                                        *host);
  EXPECT_EQ(outcome.output, "4194304\ndone\ndone\ndone\n") << outcome.errors;
}

}  // namespace
}  // namespace verbena::test
