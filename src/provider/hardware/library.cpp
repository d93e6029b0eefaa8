#include "provider/hardware/library.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>

#include <atomic>
#include <variant>

#include "base/errors.hpp"
#include "base/immortal.hpp"

namespace verbena::hardware {
namespace {

/// Passes on what the loader found, or throws its own reason.
void* check_loaded(void* found) {
  if (found == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message for each thread.
    throw Error(Errc::unsupported, "load the RDMA libraries", ::dlerror(),
                "install rdma-core (on Debian: librdmacm1, libibverbs1 and ibverbs-providers)");
  }
  return found;
}

/// librdmacm brings libibverbs with it, and a look-up searches both. Neither is ever unloaded.
std::variant<Library, Error> load_library() {
  try {
    void* handle = check_loaded(::dlopen("librdmacm.so.1", RTLD_NOW | RTLD_LOCAL));
    Library loaded;
#define VERBENA_RESOLVE(name, version) \
  loaded.name.function =               \
      reinterpret_cast<decltype(loaded.name.function)>(check_loaded(::dlvsym(handle, #name, version)));
    VERBENA_RDMA_FUNCTIONS(VERBENA_RESOLVE)
#undef VERBENA_RESOLVE
    return loaded;
  } catch (const Error& error) {
    return error;
  }
}

template <ibv_transport_type transport>
void wrap_post_send(ibv_context& context) noexcept {
  static constinit std::atomic<decltype(context.ops.post_send)> original = nullptr;
  original = context.ops.post_send;
  context.ops.post_send = [](ibv_qp* queue_pair, ibv_send_wr* first, ibv_send_wr** refused) {
    return base::uncancelled(original.load(), queue_pair, first, refused);
  };
}

}  // namespace

const Library& library() {
  struct Loaded {
    std::variant<Library, Error> outcome = load_library();
  };
  const auto& outcome = base::immortal<Loaded>().outcome;
  if (const auto* error = std::get_if<Error>(&outcome)) {
    throw *error;
  }
  return std::get<Library>(outcome);
}

Error verb_error(int number, std::string_view operation) {
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  // The kernel answers EPERM for a limit of zero.
  if (limit.rlim_cur != RLIM_INFINITY && (number == ENOMEM || (number == EPERM && limit.rlim_cur == 0))) {
    return {Errc::limit_reached, operation,
            fmt::format("the memory cannot be locked, and the memlock limit is {} bytes", limit.rlim_cur),
            "raise it with ulimit -l, in /etc/security/limits.conf, or with LimitMEMLOCK= for a service"};
  }
  if (number == EFAULT) {
    return {Errc::invalid_argument, operation, "the memory is not mapped, or not with the rights asked for"};
  }
  return base::errno_error(number == EIO ? ENODEV : number, operation);
}

// A wrapper has no state, so each of the two drivers, one for each transport, has its own.
void guard_doorbell(ibv_context& context) noexcept {
  context.device->transport_type == IBV_TRANSPORT_IWARP ? wrap_post_send<IBV_TRANSPORT_IWARP>(context)
                                                        : wrap_post_send<IBV_TRANSPORT_IB>(context);
}

void make_non_blocking(int descriptor) {
  base::check_call(::fcntl(descriptor, F_SETFL, O_NONBLOCK), "make a descriptor non-blocking");
}

}  // namespace verbena::hardware
