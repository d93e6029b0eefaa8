#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace verbena::settings {

inline constexpr const char* devices_variable = "VERBENA_DEVICES";

/// The limits of a device of `verbena run`, under their names in `ibv_device_attr`. Each can only be lowered.
struct AdapterLimits {
  static constexpr std::uint64_t plenty = 1U << 20U;

  std::uint64_t max_mr_size = std::uint64_t{1} << 46U;
  std::uint64_t max_qp = plenty;
  std::uint64_t max_qp_wr = 1U << 16U;
  std::uint64_t max_sge = 32;
  std::uint64_t max_sge_rd = 32;
  std::uint64_t max_cq = plenty;
  std::uint64_t max_cqe = 1U << 22U;
  std::uint64_t max_mr = plenty;
  std::uint64_t max_pd = plenty;
  std::uint64_t max_qp_rd_atom = 128;
  std::uint64_t max_res_rd_atom = 128 * plenty;
  std::uint64_t max_qp_init_rd_atom = 128;
  std::uint64_t atomic_cap = 2;  ///< IBV_ATOMIC_GLOB.
  std::uint64_t max_mw = plenty;
  std::uint64_t max_mcast_grp = 1024;
  std::uint64_t max_mcast_qp_attach = 1024;
  std::uint64_t max_total_mcast_qp_attach = plenty;
  std::uint64_t max_ah = plenty;
  std::uint64_t max_srq = plenty;
  std::uint64_t max_srq_wr = plenty;
  std::uint64_t max_srq_sge = 32;
  std::uint64_t max_inline_data = 1024;
  std::uint64_t mtu = 4096;
};

/// One `--device`.
struct Adapter {
  enum class Kind : std::uint8_t { ib, roce, iwarp };

  Kind kind = Kind::ib;
  std::string name{};
  std::string interface{};  ///< Empty unless it is tied to one.
  AdapterLimits limits{};
};

/// From the clauses of the variable. With none, there is one device. Throws as Clause does.
std::vector<Adapter> parse_devices(std::string_view text);

}  // namespace verbena::settings
