// What programs find in /sys and /dev under `verbena run`.

#include "stock_programs.hpp"

namespace verbena::test {
namespace {

class Sysfs : public StockTest {
 protected:
  /// What a script of bash prints under `verbena run`, with or without `--check`. It must have no single
  /// quote.
  std::string output_of(const std::string& script,
                        const std::string& flags = "--device roce,name=mlx5_0 --device ib") {
    const std::string line = "'; C=/sys/class/infiniband run bash -ec '";
    const Outcome outcome = expect_to_run("FLAGS='" + flags + line + script + "'", *host);
    EXPECT_EQ(outcome.errors, "");
    // A job must open a device to pass the check.
    const Outcome checked =
        expect_to_run("FLAGS='--check " + flags + line + "ibv_devinfo >/dev/null; " + script + "'", *host);
    EXPECT_EQ(checked.output, outcome.output);
    return outcome.output;
  }
};

TEST_F(Sysfs, ListsTheDevicesAndTheirNodes) {
  EXPECT_EQ(
      output_of("echo /sys/class/infini*/* /dev/infini*/*; cat ${C}_verbs/*/ibdev"),
      "/sys/class/infiniband/mlx5_0 /sys/class/infiniband/verbena1 /sys/class/infiniband_verbs/abi_version "
      "/sys/class/infiniband_verbs/uverbs0 /sys/class/infiniband_verbs/uverbs1 /dev/infiniband/rdma_cm "
      "/dev/infiniband/uverbs0 /dev/infiniband/uverbs1\nmlx5_0\nverbena1\n");
  EXPECT_EQ(
      output_of(R"(cd /dev/infiniband; stat -c "%A %Hr:%Lr" uverbs1; test -w rdma_cm; exec 5<>uverbs0)"),
      "crw-rw-rw- 231:193\n");
}

TEST_F(Sysfs, HasTheKernelsFormats) {
  EXPECT_EQ(
      output_of("cd $C/mlx5_0; cat node_type node_guid device/numa_node; cd ports/1; "
                "cat state phys_state link_layer lid rate pkeys/0 gids/{3,63} gid_attrs/types/{2,3}"),
      "1: CA\n0276:7262:c000:0201\n0\n4: ACTIVE\n5: LinkUp\nEthernet\n0x0\n100 Gb/sec (4X EDR)\n0xffff\n"
      "0000:0000:0000:0000:0000:ffff:c000:0201\n0000:0000:0000:0000:0000:0000:0000:0000\n"
      "IB/RoCE v1\nRoCE v2\n");
  EXPECT_EQ(
      output_of("for device in $C/*; do ip -o -4 address show $(<$device/ports/1/gid_attrs/ndevs/0) | "
                "grep -c $A; [[ $(ls $device/device/net) == $(<$device/ports/1/gid_attrs/ndevs/0) ]]; done"),
      "1\n1\n");
}

TEST_F(Sysfs, WorksWithTheUsualTools) {
  EXPECT_EQ(output_of("ls -lR $C/ $C/mlx5_0/ >/dev/null; find $C/*/ -name link_layer -exec cat {} +; "
                      "grep -rl ACTIVE $C/verbena1/; realpath $C/mlx5_0/../.. $C/verbena1/device $C/..; "
                      "cp -f $C/verbena1/ports/1/lid copy; cat copy; cd /sys/class; ls infiniband"),
            "Ethernet\nInfiniBand\n/sys/class/infiniband/verbena1/ports/1/state\n"
            "/sys/devices/pci7662:00/7662:01:00.0\n/sys/devices/pci7662:00/7662:02:00.0\n/sys/class\n0x4201\n"
            "mlx5_0\nverbena1\n");
}

TEST_F(Sysfs, WorksWithPythonAndTheCLibrarysOwnWalks) {
  EXPECT_EQ(output_of(R"(/usr/bin/python3 - <<"END"
import ctypes as c, errno, os, pathlib
top = pathlib.Path("/sys/class/infiniband")
print(os.listdir(top), (top / "mlx5_0/device").resolve().name, len(list(top.glob("*/ports/1/gids/*"))))
folder = os.open(top / "verbena1", os.O_RDONLY)
print(os.read(os.open("ports/../node_type", os.O_RDONLY, dir_fd=os.dup(folder)), 99))
for attempt in [(top / "mlx5_0/ports/1/gid_attrs/types/63").read_text, (top / "none").stat,
                (top / "mlx5_0/fw_ver/").joinpath("x").stat, lambda: (top / "mlx5_0/fw_ver").write_text("")]:
    try:
        attempt()
    except OSError as error:
        print(errno.errorcode[error.errno])
libc, found = c.CDLL(None), (c.c_size_t * 16)()
print(libc.glob(b"/sys/class/infiniband/*/ports/*/lid", 0, None, found), found[0],
      libc.scandir(bytes(top), found, None, libc.alphasort))
END)"),
            "['mlx5_0', 'verbena1'] 7662:01:00.0 65\nb'1: CA\\n'\nEINVAL\nENOENT\nENOTDIR\nEACCES\n0 2 4\n");
}

TEST_F(Sysfs, LeavesNothingBehindAndOtherPathsAsTheyAre) {
  EXPECT_EQ(
      output_of("cd $C/mlx5_0/ports; env pwd -P; if test -e $(readlink /proc/self/cwd | cut -d/ -f1-4); "
                "then echo left; fi; cd -P ../../../../../..; pwd"),
      "/sys/devices/pci7662:00/7662:01:00.0/infiniband/mlx5_0/ports\n/sys\n");
  const std::string others =
      "mkdir -p sys/class/infiniband; echo own >sys/class/infiniband/file; cat sys/class/infiniband/*; "
      "ls /usr/include/infiniband /sys/class/net /sys/devices; ls /sys/class /dev | grep -v infiniband";
  EXPECT_EQ(output_of(others), expect_to_run(others, *host).output);
}

TEST_F(Sysfs, CountsTheTrafficOfOtherProcesses) {
  // Three writes and two reads of 8 KiB, which are counted in words of 4 bytes.
  EXPECT_EQ(output_of(R"script(/usr/bin/python3 - <<"END"
import subprocess
from pyverbs.addr import AHAttr
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR
import pyverbs.enums as e

contexts = [Context(name=name) for name in ["verbena0", "verbena1"]]
pds = [PD(context) for context in contexts]
cqs = [CQ(context, 16) for context in contexts]
mrs = [MR(pd, 5 * 8192, 7) for pd in pds]
qps = [QP(pd, QPInitAttr(qp_type=e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(max_send_wr=8))) for pd, cq in zip(pds, cqs)]
for qp, peer in zip(qps, reversed(qps)):
    attributes = QPAttr()
    attributes.ah_attr = AHAttr(port_num=1, dlid=contexts[0].query_port(1).lid)
    attributes.dest_qp_num, attributes.qp_access_flags, attributes.path_mtu = peer.qp_num, 7, e.IBV_MTU_4096
    attributes.max_rd_atomic = attributes.max_dest_rd_atomic = 1
    qp.to_rts(attributes)
for index, opcode in enumerate([e.IBV_WR_RDMA_WRITE] * 3 + [e.IBV_WR_RDMA_READ] * 2):
    request = SendWR(opcode=opcode, num_sge=1, sg=[SGE(mrs[0].buf + index * 8192, 8192, mrs[0].lkey)])
    request.set_wr_rdma(mrs[1].rkey, mrs[1].buf)
    qps[0].post_send(request)
done = 0
while done < 5:
    done += cqs[0].poll(5)[0]
for step in [lambda: None, qps[0].close]:
    step()
    subprocess.run(["bash", "-c", "echo $(cat $C/*/ports/1/counters/port_{xmit,rcv}_data)"])
END)script",
                      "--device ib --device ib --device ib"),
            "6144 4096 0 4096 6144 0\n6144 4096 0 4096 6144 0\n");
}

}  // namespace
}  // namespace verbena::test
