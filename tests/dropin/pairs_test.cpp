// Servers and clients that never heard of verbena.

#include <array>
#include <functional>
#include <regex>

#include "stock_programs.hpp"

namespace verbena::test {
namespace {

struct ProgramPair {
  std::string name;
  std::string server;
  std::string client;    // If it is empty: the server's line, and then the address.
  std::string expected;  // In the client's output.
  bool server_ends = true;
  bool crosses_network = false;
  std::string devices{};  // As options of `verbena run`.
};

std::ostream& operator<<(std::ostream& out, const ProgramPair& pair) { return out << pair.server; }

std::vector<ProgramPair> program_pairs() {
  const std::string iterations = "iters in";
  const std::string fio = "run fio --name=j --ioengine=rdma --port=8998 --bs=4k --size=1m --iodepth=";
  const std::string ping = "-a $A -C 5 -V -v";
  const std::string stream = " -S 4096 -C 100 -I 2 -T v";
  const std::string large = " -S 1000000 -C 2 -I 2 -T v";
  const std::string preload = "LD_PRELOAD=$(ls /usr/lib/*/rsocket/librspreload.so) ";
  std::vector<ProgramPair> pairs{
      {"rc", "run ibv_rc_pingpong -c", "", iterations},
      {"rc_events", "run ibv_rc_pingpong -e", "", iterations},
      {"rc_by_gid", "run ibv_rc_pingpong -g 0", "", iterations},
      {"rc_new_calls", "run ibv_rc_pingpong -N", "", iterations},
      {"srq", "run ibv_srq_pingpong -c", "", iterations},
      {"srq_events", "run ibv_srq_pingpong -e", "", iterations},
      {"uc", "run ibv_uc_pingpong -c", "", iterations},
      {"ud", "run ibv_ud_pingpong -c", "", iterations},
      {"ud_events_by_gid", "run ibv_ud_pingpong -e -g 0", "", iterations},
      {"send_bw_events_both_ways", "run ib_send_bw -F -n 200 -e -b -q 2", "", "BW average"},
      {"send_bw_srq", "run ib_send_bw -F -n 200 --use-srq", "", "BW average"},
      {"send_bw_ud", "run ib_send_bw -F -n 200 -c UD -s 1024", "", "BW average"},
      {"send_lat_ud", "run ib_send_lat -F -n 200 -c UD", "", "t_typical"},
      {"send_bw_uc", "run ib_send_bw -F -n 200 -c UC", "", "BW average"},
      {"write_bw_uc", "run ib_write_bw -F -n 200 -c UC", "", "BW average"},
      {"rping", "run rping -s " + ping, "run rping -c " + ping, "rdma-ping-4"},
      {"rping_own_queue_pair", "run rping -q -s " + ping, "run rping -q -c " + ping, "rdma-ping-4"},
      {"rping_loopback_ipv6", "run rping -s -a ::1 -C 5 -V", "run rping -c -a ::1 -C 5 -Vv", "rdma-ping-4"},
      {"rping_to_verbena", "$V ping -s " + ping, "run rping -c " + ping, "rdma-ping-4"},
      {"verbena_to_rping", "run rping -s " + ping, "$V ping -c " + ping, "rdma-ping-4"},
      {"verbena_under_run", "run $V ping -s " + ping, "run $V ping -c " + ping + " && run $V info",
       "no RDMA device"},
      {"rdma_server", "run rdma_server -s $A", "run rdma_client -s $A", "end 0"},
      {"ucmatose", "run ucmatose -b $A -c 2", "run ucmatose -s $A -c 2", "return status 0"},
      {"ucmatose_migrating", "run ucmatose -b $A -c 2 -m", "run ucmatose -s $A -c 2 -m", "return status 0"},
      {"cmtime", "run cmtime -b $A -c 50", "run cmtime -s $A -c 50", "destroy", false},
      {"udaddy", "run udaddy -b $A", "run udaddy -s $A", "return status 0"},
      {"rstream", "run rstream -b $A" + stream, "run rstream -s $A" + stream, "custom"},
      {"rstream_blocking", "run rstream -T b -b $A" + stream, "run rstream -T b -s $A" + stream, "custom"},
      {"rstream_polling", "run rstream -T a -b $A" + stream, "run rstream -T a -s $A" + stream, "custom"},
      {"riostream", "run riostream -b $A" + stream, "run riostream -s $A" + stream, "custom"},
      {"riostream_blocking", "run riostream -T b -b $A" + large, "run riostream -T b -s $A" + large,
       "custom"},
      {"rstream_preloaded", preload + "run rstream -T s -b $A" + stream, "run rstream -s $A" + stream,
       "custom"},
      {"rstream_falling_back", "rstream -T s -b $A" + stream,
       preload + "run rstream -T s -T b -s $A" + stream, "custom"},
      // Its server closes while data is still coming, of which the client would be warned.
      {"iperf3", preload + "run iperf3 -s -1 -B $A",
       "FLAGS+=' -q'; " + preload + "run iperf3 -c $A -n 20M -P 2", "iperf Done"},
      {"rcopy", "run rcopy -p 7427", "run rcopy $V $A:copy -p 7427 && cmp $V copy", "Gb/sec", false},
      {"fio_write", fio + "4 --rw=read", fio + "4 --rw=write --hostname=$A --verb=write", "err= 0"},
      {"fio_read", fio + "4 --rw=read", fio + "4 --rw=write --hostname=$A --verb=read", "err= 0"},
      {"qperf", "run qperf",
       "run qperf $A -t 1 rc_lat rc_rdma_write_poll_lat rc_rdma_read_bw ud_lat uc_bw "
       "rc_compare_swap_mr -cm1 rc_bw",
       "rc_bw", false},
      {"libfabric_msg", "run fi_pingpong -p verbs -e msg -I 20 -S 4096 -c", "", "MB/sec"},
      {"libfabric_dgram", "run fi_pingpong -p verbs -e dgram -I 20 -S 512 -c", "", "MB/sec"},
      {"libfabric_rdm", "run fi_pingpong -p 'verbs;ofi_rxm' -e rdm -I 20 -S 65536 -c", "", "MB/sec"},
      {"ucx_rc", "UCX_TLS=rc_v run ucx_perftest",
       "UCX_TLS=rc_v run ucx_perftest $A -t tag_bw -s 100000 -n 100 -w 5", "Final"},
      {"ucx_ud", "UCX_TLS=ud_v run ucx_perftest", "UCX_TLS=ud_v run ucx_perftest $A -t tag_lat -n 100 -w 5",
       "Final"},
      {"network_write_bw", "run ib_write_bw -F -n 200", "", "BW average", true, true},
      {"network_send_lat_by_gid", "run ib_send_lat -F -n 200 -x 0", "", "t_typical", true, true},
      {"network_read_bw_managed", "run ib_read_bw -F -n 200 -R", "", "BW average", true, true},
      {"network_ud", "run ibv_ud_pingpong -c", "", iterations, true, true},
      {"network_uc", "run ibv_uc_pingpong -c", "", iterations, true, true},
      {"network_rping", "run rping -s " + ping, "run rping -c " + ping, "rdma-ping-4", true, true},
      {"network_rping_to_verbena", "$V ping -s " + ping, "run rping -c " + ping, "rdma-ping-4", true, true},
      {"network_own_queue_pair_to_verbena", "$V ping -s " + ping, "run rping -q -c " + ping, "rdma-ping-4",
       true, true},
      {"network_verbena_to_iwarp", "FLAGS+=' --device iwarp'; run rping -s " + ping, "$V ping -c " + ping,
       "rdma-ping-4", true, true},
      {"network_iwarp_to_verbena", "$V ping -s " + ping, "FLAGS+=' --device iwarp'; run rping -c " + ping,
       "rdma-ping-4", true, true},
      {"network_riostream", "run riostream -b $A" + large, "run riostream -s $A" + large, "custom", true,
       true},
      {"network_udaddy", "run udaddy -b $A", "run udaddy -s $A", "return status 0", true, true},
  };
  // The drop-in has a CRC of its own.
  pairs.push_back({"network_long_rping_to_verbena", "$V ping -s -a $A -C 5 -V -S 40001",
                   "run rping -c -S 40001 " + ping, "rdma-ping-4", true, true});
  for (const std::string test :
       {"send_bw", "send_lat", "write_bw", "write_lat", "read_bw", "read_lat", "atomic_bw", "atomic_lat"}) {
    const std::string expected = test.ends_with("bw") ? "BW average" : "t_typical";
    pairs.push_back({test, "run ib_" + test + " -F -n 200", "", expected});
    pairs.push_back({test + "_managed", "run ib_" + test + " -F -n 200 -R", "", expected});
  }
  return pairs;
}

/// Those of the pairs whose names match, on devices of another kind. `change` adapts a line to that.
template <typename Change>
std::vector<ProgramPair> pairs_on(const std::string& kind, const std::string& names, Change change) {
  std::vector<ProgramPair> pairs = program_pairs();
  const std::regex wanted(names);
  std::erase_if(pairs, [&](const ProgramPair& pair) { return !std::regex_match(pair.name, wanted); });
  for (ProgramPair& pair : pairs) {
    pair.devices = "--device " + kind;
    pair.server = change(pair.server);
    pair.client = change(pair.client);
  }
  return pairs;
}

/// On RoCE the pingpongs must be given a GID, and qperf the connection manager. Of perftest's many ways to
/// use one address, a few will do.
std::vector<ProgramPair> roce_pairs() {
  return pairs_on("roce", "(?!.*iwarp|.*_lat$|.*_lat_managed|.*_events$|r(io)?stream_|network_uc).*",
                  [](std::string line) {
                    line = std::regex_replace(line, std::regex("ibv_\\w+_pingpong"), "$& -g 3");
                    return std::regex_replace(line, std::regex("-t 1 rc_lat .*"),
                                              "-t 1 -cm1 rc_lat rc_rdma_read_bw rc_bw");
                  });
}

std::vector<ProgramPair> iwarp_pairs() {
  std::vector<ProgramPair> pairs =
      pairs_on("iwarp",
               "(network_)?((send|write|read)_bw_managed|send_lat_managed|(?!rping_own).*rping.*|rdma_"
               "server|ucmatose.*|"
               "cmtime|rstream.*|rcopy|fio.*|"
               "libfabric_(msg|rdm))",
               std::identity());
  for (ProgramPair& pair : pairs) {
    // fio exits without closing. On iWARP that fails its peer's queue pair, which gets a line.
    pair.devices += pair.name.starts_with("fio") ? " --quiet" : "";
  }
  return pairs;
}

std::vector<ProgramPair> pairs_between_devices() {
  const auto between = [](const std::string& first, const std::string& second, const std::string& option) {
    const std::string line = "run ib_write_bw -F -n 200" + option + " -d mlx5_";
    return ProgramPair{.name = first + "_and_" + second,
                       .server = line + "0",
                       .client = line + "1 $A",
                       .expected = "BW average",
                       .devices = "--device " + first + ",name=mlx5_0 --device " + second + ",name=mlx5_1"};
  };
  return {between("ib", "ib", ""), between("roce", "roce", ""), between("ib", "roce", " -x 0")};
}

/// Under `--check`, which must raise no false alarm. Variants that only connect in another way are left out.
std::vector<ProgramPair> checked_pairs() {
  std::vector<ProgramPair> pairs = pairs_on("ib", "(?!.*_by_gid|.*_lat_managed).*", std::identity());
  for (ProgramPair& pair : pairs) {
    pair.devices = StockTest::check_options;
  }
  return pairs;
}

/// Under `--shuffle`, which a correct program passes.
std::vector<ProgramPair> shuffled_pairs() {
  return pairs_on("ib --shuffle",
                  "(network_)?(rc|srq|u[cd]|rping|rdma_server|rstream|(read|write)_bw)(_events.*|_managed)?",
                  std::identity());
}

std::string name_of_pair(const ::testing::TestParamInfo<ProgramPair>& instance) {
  return instance.param.name;
}

class Stock : public StockTest, public ::testing::WithParamInterface<ProgramPair> {};
INSTANTIATE_TEST_SUITE_P(, Stock, ::testing::ValuesIn(program_pairs()), name_of_pair);
INSTANTIATE_TEST_SUITE_P(Checked, Stock, ::testing::ValuesIn(checked_pairs()), name_of_pair);
INSTANTIATE_TEST_SUITE_P(Shuffled, Stock, ::testing::ValuesIn(shuffled_pairs()), name_of_pair);
INSTANTIATE_TEST_SUITE_P(Roce, Stock, ::testing::ValuesIn(roce_pairs()), name_of_pair);
INSTANTIATE_TEST_SUITE_P(Iwarp, Stock, ::testing::ValuesIn(iwarp_pairs()), name_of_pair);
INSTANTIATE_TEST_SUITE_P(TwoDevices, Stock, ::testing::ValuesIn(pairs_between_devices()), name_of_pair);

TEST_P(Stock, ClientAndServerSucceed) {
  const ProgramPair& pair = GetParam();
  const std::string flags = "FLAGS='" + pair.devices + (pair.crosses_network ? " --network'; " : "'; ");
  ChildProcess server = start_server(flags + pair.server);
  const Outcome client = expect_to_run(flags + (pair.client.empty() ? pair.server + " $A" : pair.client),
                                       pair.crosses_network ? *other_host : *host);
  EXPECT_NE(client.output.find(pair.expected), std::string::npos) << client.output;
  if (pair.server_ends) {
    expect_success(server.finish());
  }
}

}  // namespace
}  // namespace verbena::test
