// `verbena run --capture` and `--trace`, as tshark and jq read their files.

#include <string>

#include "stock_programs.hpp"

namespace verbena::test {
namespace {

class Recorded : public StockTest {
 protected:
  /// Runs a server and then its client in one job.
  [[nodiscard]] static std::string job(const std::string& options, const std::string& server,
                                       const std::string& client) {
    return "$V run -q " + options + " -- bash -c '" + server + " & until " + client +
           "; do sleep 0.05; done; wait $!' >job.log 2>&1 || { cat job.log >&2; exit 1; }\n";
  }
  [[nodiscard]] static std::string perftest(const std::string& options, const std::string& program) {
    return job(options, program, program + " $A");
  }

  /// In `script`, `packets FILE FIELD...` has tshark read a capture, and complains of a packet that is
  /// malformed or out of order. `count` makes a line of words such as `4=10`.
  [[nodiscard]] std::string output_of(const std::string& script) const {
    const Outcome outcome = expect_to_run(R"(set -e -o pipefail
      packets() {
        tshark -r $1 -T fields -E separator=, -E occurrence=f -e _ws.malformed -e frame.time_delta \
          $(printf ' -e %s' "${@:2}") 2>tshark.log |
          awk -F, '$1 != "" || $2 < 0 {print "bad packet " NR >"/dev/stderr"; exit 1} {sub(/^,[^,]*,/, ""); print}'
      }
      count() { sort -n | uniq -c | awk '$2 != "" {printf "%s=%s ", $2, $1} END {print ""}'; }
      )" + script,
                                          *host);
    return outcome.output;
  }

  const std::string rping_server = "rping -s -a $A -C 5 -S 10000";
  const std::string rping_client = "rping -c -a $A -C 5 -S 10000";
  // Each of its rounds has four sends, a read of three packets, and a write of three.
  const std::string rping_opcodes = "4=20 6=5 7=5 8=5 12=5 13=5 14=5 15=5 ";
};

TEST_F(Recorded, RpingHasItsRequestsAndItsManagersMessagesOnce) {
  EXPECT_EQ(output_of(job("--capture job.pcapng", rping_server, rping_client) + R"(
    packets job.pcapng infiniband.bth.opcode infiniband.mad.attributeid >table
    cut -d, -f1 table | grep -vx '17\|100' | count
    cut -d, -f2 table | grep -x '0x001[034]' | count
    stat -c %a job.pcapng)"),
            rping_opcodes + "\n0x0010=1 0x0013=1 0x0014=1 \n600\n");
}

TEST_F(Recorded, OneEndAloneShowsBothDirections) {
  for (const NetworkNamespace* clients_host : {&*host, &*other_host}) {
    ChildProcess server = start_server("$V run -q --network --capture server.pcapng -- " + rping_server);
    expect_to_run("$V run -q --network --capture client.pcapng -- " + rping_client, *clients_host);
    expect_success(server.finish());
    const std::string ends = output_of(R"(
      for end in server client; do
        packets $end.pcapng infiniband.bth.opcode ip.src infiniband.bth.destqp infiniband.bth.psn \
          infiniband.reth.va infiniband.invariant.crc | grep -v '^17,\|^100,' | sort >$end
      done
      diff server client >&2
      cut -d, -f1 server | count)");
    EXPECT_EQ(ends, rping_opcodes + "\n");
  }
}

TEST_F(Recorded, PerftestsLongRequestsAreCutByTheMtuAndNumberedInARow) {
  const std::string size = " -F -n 6 -m 1024 -s 100000";
  EXPECT_EQ(output_of(perftest("--capture write.pcapng", "ib_write_bw" + size) +
                      perftest("--capture read.pcapng --snap 100", "ib_read_bw" + size) +
                      perftest("--capture add.pcapng", "ib_atomic_bw -F -n 6") + R"(
    packets write.pcapng infiniband.bth.opcode infiniband.bth.psn >table
    cut -d, -f1 table | count
    awk -F, '$1 != 17 {if (seen++ && $2 != (psn + 1) % 2^24) print "gap"; psn = $2}' table
    packets read.pcapng infiniband.bth.opcode | count
    test $(stat -c %s read.pcapng) -lt 100000
    packets add.pcapng infiniband.bth.opcode | count)"),
            "6=6 7=576 8=6 17=6 \n12=6 13=6 14=576 15=6 \n18=6 20=6 \n");
}

TEST_F(Recorded, TheCommandsMemoryDoesNotGrowWithTheRequests) {
  const std::string program = "ib_write_bw -F -s 64 -n $N";
  EXPECT_EQ(output_of("for N in 1000 30000; do export N\n" +
                      job("--capture job.pcapng --trace job.json", program,
                          program + " $A && grep VmHWM /proc/$PPID/status") +
                      R"(grep VmHWM job.log
    done | awk '{kib[NR] = $2} END {print NR, (kib[2] - kib[1] < 1024 ? "flat" : "grown")}')"),
            "2 flat\n");
}

TEST_F(Recorded, DatagramsHaveTheirKey) {
  EXPECT_EQ(output_of(perftest("--capture job.pcapng", "ibv_ud_pingpong -n 10 -g 0") +
                      "packets job.pcapng infiniband.bth.opcode ip.src ip.dst infiniband.deth.q_key | count"),
            "100,192.0.2.1,192.0.2.1,0x0000000011111111=20 \n");
}

TEST_F(Recorded, WiresharkDecodesAnIserLogin) {
  EXPECT_EQ(output_of(iser_target + R"(
    $V run --capture job.pcapng -- iscsi-readcapacity16 -s -i $client iser://$A/$target/1
    packets job.pcapng iscsi.opcode | grep -x '0x[02]3' | sort -u)"),
            "4194304\n0x03\n0x23\n");
}

TEST_F(Recorded, TheCppApiIsRecordedOnBothTransports) {
  for (const std::string transport : {"shm", "tcp"}) {
    const std::string options = " -a $A -C 5 -S 10000 --transport " + transport;
    EXPECT_EQ(output_of(job("--capture job.pcapng", "$V ping -s" + options, "$V ping -c" + options) +
                        "packets job.pcapng infiniband.bth.opcode | grep -vx '17\\|100' | count"),
              rping_opcodes + "\n")
        << transport;
  }
}

TEST_F(Recorded, AFullDiskEndsTheCaptureAndNotTheProgram) {
  EXPECT_EQ(output_of("(ulimit -S -f 90; " +
                      job("--capture job.pcapng", "ulimit -f unlimited; " + rping_server, rping_client) + R"()
    grep -c 'job.pcapng ends here' job.log
    test $(packets job.pcapng infiniband.bth.opcode | wc -l) -gt 2)"),
            "1\n");
}

TEST_F(Recorded, BothFilesAreReadableAfterAKill) {
  EXPECT_EQ(output_of(R"(
    $V run -q --capture job.pcapng --trace job.json -- bash -c 'ibv_rc_pingpong -e -n 1000000 & echo $! >pid
      until ibv_rc_pingpong -e -n 1000000 $A; do sleep 0.05; done' >/dev/null 2>&1 &
    until grep -qs '"receive"' job.json; do sleep 0.05; done
    kill -STOP $!  # The kernel may cut a write short for SIGKILL.
    until grep -q '^State:.T' /proc/$!/status; do sleep 0.05; done
    kill -KILL $! $(cat pid)
    wait $! 2>/dev/null || true
    test $(packets job.pcapng infiniband.bth.opcode | wc -l) -gt 0
    (cat job.json; echo ']') | jq 'any(.name == "send")')"),
            "true\n");
}

TEST_F(Recorded, ATraceHasABarForEachRequestAndAnArrowForEachMessage) {
  EXPECT_EQ(output_of(R"(cp /usr/bin/rping $'a"\e\xff'; )" +
                      job("--trace job.json", rping_server, "./a?* -c -a $A -C 5 -S 10000") + R"(
    jq -r '.[] | select(.ph == "B" and .args.bytes) | .name' job.json | count
    jq -c 'def all(phase): map(select(.ph == phase));
      [(all("B") | length) == (all("E") | length),
       (all("s") + all("f") | group_by(.id) | map(select(length == 2 and .[0].pid != .[1].pid and .[0].ts <= .[1].ts)) | length),
       any(.name == "RTS"), any(.name == "RDMA_CM_EVENT_ESTABLISHED"), any(.args.name == "a\"\u001b\ufffd")]' job.json)"),
            "read=5 send=20 write=5 \n[true,20,true,true,true]\n");
}

TEST_F(Recorded, ATraceMarksAnInjectedFaultAlsoUnderACheck) {
  EXPECT_EQ(output_of(job("--trace job.json --check --suppressions stock.supp --fault delay,time=1ms,nth=2",
                          rping_server, rping_client) +
                      R"(jq -r '.[] | select(.args.into) | .name' job.json)"),
            "fault: delay,time=1ms,nth=2\nfault: delay,time=1ms,nth=2\n");
}

TEST_F(Recorded, WrongOptionsAreNamed) {
  EXPECT_EQ(output_of(R"(for options in '--snap 1' '--capture /no/file' '--capture one --trace ./one'; do
      $V run $options -- echo ran 2>&1 || echo $?
    done)"),
            "verbena: --snap needs --capture\n2\n"
            "verbena: cannot write to /no/file: No such file or directory\n1\n"
            "verbena: --capture and --trace need a file each\n2\n");
}

}  // namespace
}  // namespace verbena::test
