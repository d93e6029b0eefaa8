#include "provider/hardware/native_queue_pair.hpp"

#include <dlfcn.h>
#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <cerrno>

#include "base/errors.hpp"
#include "base/immortal.hpp"
#include "provider/device.hpp"
#include "provider/hardware/completion_queue.hpp"
#include "provider/hardware/shared_receive_queue.hpp"

namespace verbena::hardware {
namespace {

/// NVIDIA's own calls. libibverbs has loaded their library by now, if there is such a device.
struct Mlx5 {
  Mlx5() noexcept {
    if (void* handle = ::dlopen("libmlx5.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD)) {
      is_supported.function = reinterpret_cast<decltype(is_supported.function)>(
          ::dlvsym(handle, "mlx5dv_is_supported", "MLX5_1.8"));
      create_qp.function =
          reinterpret_cast<decltype(create_qp.function)>(::dlvsym(handle, "mlx5dv_create_qp", "MLX5_1.3"));
    }
  }
  [[nodiscard]] bool drives(ibv_device* device) const {
    return is_supported.function != nullptr && create_qp.function != nullptr && is_supported(device);
  }

  LoadedFunction<decltype(&::mlx5dv_is_supported)> is_supported;
  LoadedFunction<decltype(&::mlx5dv_create_qp)> create_qp;
};

ibv_qp_init_attr attributes_for(const provider::QueuePairSetup& setup, const QueuePairLimits& limits) {
  const auto native_queue = [](const provider::CompletionQueue& queue) {
    return static_cast<const CompletionQueue&>(queue).native_handle();
  };
  const auto* shared = static_cast<const SharedReceiveQueue*>(setup.shared_receives.get());
  return {.qp_context = nullptr,
          .send_cq = native_queue(*setup.send_completions),
          .recv_cq = native_queue(*setup.receive_completions),
          .srq = shared != nullptr ? shared->native_handle() : nullptr,
          .cap = {.max_send_wr = limits.sends + probe_slots,
                  .max_recv_wr = shared != nullptr ? 0 : limits.receives,
                  .max_send_sge = limits.send_elements,
                  .max_recv_sge = shared != nullptr ? 0 : limits.receive_elements,
                  .max_inline_data = limits.inline_bytes},
          .qp_type = IBV_QPT_RC,
          .sq_sig_all = setup.signal_all ? 1 : 0};
}

// By default a short message arrives inside its completion, and the poll copies it to its buffer without a
// look at the key. That may be after the memory has been deregistered and freed.
ibv_qp* create_without_scatter(const Mlx5& mlx5, ibv_pd* domain, const ibv_qp_init_attr& plain) {
  ibv_qp_init_attr_ex attributes{};
  attributes.send_cq = plain.send_cq;
  attributes.recv_cq = plain.recv_cq;
  attributes.srq = plain.srq;
  attributes.cap = plain.cap;
  attributes.qp_type = plain.qp_type;
  attributes.sq_sig_all = plain.sq_sig_all;
  attributes.comp_mask = IBV_QP_INIT_ATTR_PD;
  attributes.pd = domain;
  mlx5dv_qp_init_attr own{};
  own.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
  own.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
  return mlx5.create_qp(domain->context, &attributes, &own);
}

/// Null, with `errno` set, if the device refuses.
Native<ibv_qp> try_to_create(const provider::QueuePairSetup& setup, const QueuePairLimits& limits) {
  const Mlx5& mlx5 = base::immortal<Mlx5>();
  ibv_pd* const domain = setup.domain->native_handle();
  ibv_qp_init_attr attributes = attributes_for(setup, limits);
  errno = EINVAL;  // bnxt_re sets none when it refuses a size.
  return Native<ibv_qp>(mlx5.drives(domain->context->device)
                            ? create_without_scatter(mlx5, domain, attributes)
                            : library().ibv_create_qp(domain, &attributes));
}

/// The largest `size` that the device takes, given that it refuses `limits`. 0 if it takes none above that.
std::uint32_t search(const provider::QueuePairSetup& setup, QueuePairLimits limits,
                     std::uint32_t QueuePairLimits::* size) {
  std::uint32_t works = 0;
  for (std::uint32_t fails = limits.*size; fails - works > 1;) {
    limits.*size = works + ((fails - works) / 2);
    (try_to_create(setup, limits) ? works : fails) = limits.*size;
  }
  return works;
}

/// A driver may round the inline size up. A prepared send leaves it to the driver to refuse more, so the
/// queue pair's limit has to be the driver's own.
std::uint32_t inline_limit_of(ibv_qp& native, std::uint32_t asked) noexcept {
  ibv_qp_attr now{};
  ibv_qp_init_attr initial{};
  return library().ibv_query_qp(&native, &now, IBV_QP_CAP, &initial) == 0
             ? std::max(asked, initial.cap.max_inline_data)
             : asked;
}

}  // namespace

// Verbs cannot be asked for the inline limit. Nor for the true depth: mlx5's limit counts blocks, of which a
// slot takes several.
Native<ibv_qp> create_native_queue_pair(provider::QueuePairSetup& setup) {
  constexpr std::string_view operation = "create a queue pair";
  const QueuePairLimits wanted = setup.limits;
  if (auto native = try_to_create(setup, wanted)) {
    setup.limits.inline_bytes = inline_limit_of(*native, wanted.inline_bytes);
    return native;
  }
  if (errno != EINVAL) {
    throw verb_error(errno, operation);
  }
  const std::string& device = setup.domain->device()->description().name;
  QueuePairLimits fitted = wanted;
  fitted.inline_bytes = search(setup, wanted, &QueuePairLimits::inline_bytes);
  auto native = try_to_create(setup, fitted);
  if (!native) {
    const int number = errno;
    const std::uint32_t depth = search(setup, wanted, &QueuePairLimits::sends);
    if (depth == 0) {
      throw verb_error(number, operation);
    }
    throw Error(Errc::invalid_argument, operation,
                fmt::format("{} send slots were asked for, but device {} allows at most {} of this size",
                            wanted.sends, device, depth),
                "ask for fewer slots, scatter/gather elements or inline bytes");
  }
  if (setup.inline_bytes_required) {
    base::fail(Errc::invalid_argument, operation,
               "{} inline bytes were asked for, but device {} allows at most {} with {} send slots",
               wanted.inline_bytes, device, fitted.inline_bytes, wanted.sends);
  }
  setup.limits = fitted;
  return native;
}

}  // namespace verbena::hardware
