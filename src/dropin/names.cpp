// The names and numbers of enumerators.

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>

#include "dropin/boundary.hpp"

namespace verbena::dropin {
namespace {

template <typename Enum, std::size_t size>
const char* look_up(const Enum& value, const std::array<const char*, size>& names) noexcept {
  return raw_value(value) < size ? names[raw_value(value)] : "unknown";
}

struct Rate {
  int code;
  int multiple;  // Of 2.5 Gbit/s, where InfiniBand gives one.
  int megabits;
};

// These are newer than some of the headers that we build with.
constexpr int rate_800_gbps = 23;
constexpr int rate_1200_gbps = 24;

constexpr std::array<Rate, 23> rates{{
    {IBV_RATE_2_5_GBPS, 1, 2500},    {IBV_RATE_5_GBPS, 2, 5000},       {IBV_RATE_10_GBPS, 4, 10000},
    {IBV_RATE_20_GBPS, 8, 20000},    {IBV_RATE_30_GBPS, 12, 30000},    {IBV_RATE_40_GBPS, 16, 40000},
    {IBV_RATE_60_GBPS, 24, 60000},   {IBV_RATE_80_GBPS, 32, 80000},    {IBV_RATE_120_GBPS, 48, 120000},
    {IBV_RATE_14_GBPS, -1, 14062},   {IBV_RATE_56_GBPS, -1, 56250},    {IBV_RATE_112_GBPS, -1, 112500},
    {IBV_RATE_168_GBPS, -1, 168750}, {IBV_RATE_25_GBPS, -1, 25781},    {IBV_RATE_100_GBPS, -1, 103125},
    {IBV_RATE_200_GBPS, -1, 206250}, {IBV_RATE_300_GBPS, -1, 309375},  {IBV_RATE_28_GBPS, 11, 28125},
    {IBV_RATE_50_GBPS, 20, 53125},   {IBV_RATE_400_GBPS, 160, 425000}, {IBV_RATE_600_GBPS, 240, 637500},
    {rate_800_gbps, 320, 850000},    {rate_1200_gbps, 480, 1275000},
}};

int convert_rate(int value, int Rate::* from, int Rate::* to) noexcept {
  const auto* found = std::ranges::find(rates, value, from);
  if (found != rates.end() && value > 0) {
    return found->*to;
  }
  return to == &Rate::code ? IBV_RATE_MAX : -1;
}

}  // namespace

// Programs and scripts match on these texts, so they are those of the interface.
extern "C" {

const char* ibv_wc_status_str(ibv_wc_status status) {
  return look_up(status, std::array{"success",
                                    "local length error",
                                    "local QP operation error",
                                    "local EE context operation error",
                                    "local protection error",
                                    "Work Request Flushed Error",
                                    "memory management operation error",
                                    "bad response error",
                                    "local access error",
                                    "remote invalid request error",
                                    "remote access error",
                                    "remote operation error",
                                    "transport retry counter exceeded",
                                    "RNR retry counter exceeded",
                                    "local RDD violation error",
                                    "remote invalid RD request",
                                    "aborted error",
                                    "invalid EE context number",
                                    "invalid EE context state",
                                    "fatal error",
                                    "response timeout error",
                                    "general error",
                                    "TM error",
                                    "TM software rendezvous"});
}

const char* ibv_event_type_str(ibv_event_type type) {
  return look_up(type, std::array{"CQ error",
                                  "local work queue catastrophic error",
                                  "invalid request local work queue error",
                                  "local access violation work queue error",
                                  "communication established",
                                  "send queue drained",
                                  "path migrated",
                                  "path migration request error",
                                  "local catastrophic error",
                                  "port active",
                                  "port error",
                                  "LID change",
                                  "P_Key change",
                                  "SM change",
                                  "SRQ catastrophic error",
                                  "SRQ limit reached",
                                  "last WQE reached",
                                  "client reregistration",
                                  "GID table change",
                                  "WQ fatal"});
}

// It is newer than some of the headers that we build with, so its name is for the linker alone.
const char* name_of_opcode(unsigned opcode) __asm__("ibv_wr_opcode_str");
const char* name_of_opcode(unsigned opcode) {
  constexpr std::array names{"rdma-write",
                             "rdma-write-with-imm",
                             "send",
                             "send-with-imm",
                             "rdma-read",
                             "atomic-cmp-and-swp",
                             "atomic-fetch-and-add",
                             "local-inv",
                             "bind-mw",
                             "send-with-inv",
                             "tso",
                             "driver1",
                             "unknown",
                             "unknown",
                             "flush",
                             "atomic-write"};
  return opcode < names.size() ? names[opcode] : "unknown";
}

const char* ibv_node_type_str(ibv_node_type type) {
  return look_up(type, std::array{"unknown", "InfiniBand channel adapter", "InfiniBand switch",
                                  "InfiniBand router", "iWARP NIC", "usNIC", "usNIC UDP", "unspecified"});
}

const char* ibv_port_state_str(ibv_port_state state) {
  return look_up(state,
                 std::array{"no state change (NOP)", "down", "init", "armed", "active", "active defer"});
}

int ibv_rate_to_mult(ibv_rate rate) { return convert_rate(rate, &Rate::code, &Rate::multiple); }
int ibv_rate_to_mbps(ibv_rate rate) { return convert_rate(rate, &Rate::code, &Rate::megabits); }
ibv_rate mult_to_ibv_rate(int multiple) {
  return static_cast<ibv_rate>(convert_rate(multiple, &Rate::multiple, &Rate::code));
}
ibv_rate mbps_to_ibv_rate(int megabits) {
  return static_cast<ibv_rate>(convert_rate(megabits, &Rate::megabits, &Rate::code));
}

}  // extern "C"

}  // namespace verbena::dropin
