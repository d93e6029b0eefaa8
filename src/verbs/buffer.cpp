#include "verbena/verbs/buffer.hpp"

#include "provider/internals.hpp"
#include "verbs/buffer_state.hpp"
#include "verbs/checks.hpp"

namespace verbena {

using detail::BufferState;
using detail::Internals;

BufferState::BufferState(std::shared_ptr<provider::MemoryRegion> home)
    : bytes_(home->bytes()), access_(home->access()), newest_(new Registration{std::move(home), nullptr}) {}

BufferState::~BufferState() {
  deregister();
  for (const Registration* entry = newest_.load(); entry != nullptr;) {
    delete std::exchange(entry, entry->older);
  }
}

const std::shared_ptr<provider::MemoryRegion>& BufferState::register_in(provider::ProtectionDomain& domain) {
  if (is_inherited()) {
    throw Error(Errc::closed, "register a buffer", "it was inherited through fork");
  }
  const std::scoped_lock lock(changing_);
  if (!is_registered()) {
    throw Error(Errc::closed, "register a buffer", "it has been deregistered");
  }
  const Registration* entry = find(domain);
  if (entry == nullptr) {
    entry =
        new Registration{domain.register_memory(bytes_, access_), newest_.load(std::memory_order_relaxed)};
    newest_.store(entry, std::memory_order_release);
  }
  return entry->region;
}

void BufferState::deregister() noexcept {
  const std::scoped_lock lock(changing_);
  registered_.store(false, std::memory_order_release);
  // Newest first, so that the home region, which frees the memory, goes last.
  for (const Registration* entry = newest_.load(); entry != nullptr; entry = entry->older) {
    entry->region->deregister();
  }
}

Buffer Buffer::allocate(const ProtectionDomain& home, std::size_t size, const AllocateOptions& options) {
  return Internals::wrap<Buffer>(
      base::make_owned<BufferState>(Internals::unwrap(home.allocate(size, options))));
}

Buffer Buffer::wrap(std::span<std::byte> memory, const RegisterOptions& options) {
  verbs::check_access("register memory", options.access);
  return Internals::wrap<Buffer>(base::make_owned<BufferState>(memory, options.access));
}

std::span<std::byte> Buffer::bytes() const {
  return object().is_registered() ? object().bytes() : std::span<std::byte>();
}
std::uint64_t Buffer::size() const { return object().bytes().size(); }
Access Buffer::access() const { return object().access(); }

Slice Buffer::slice() const {
  BufferState& state = object();
  return Internals::buffer_slice(reinterpret_cast<std::uintptr_t>(state.bytes().data()), state.bytes().size(),
                                 state);
}

MemoryRegion Buffer::region_in(const ProtectionDomain& domain) const {
  if (!object().is_registered()) {
    throw Error(Errc::closed, "register a buffer", "it has been deregistered");
  }
  return Internals::wrap<MemoryRegion>(object().region_in(Internals::live(domain)));
}

void Buffer::deregister() const noexcept {
  if (auto* state = Internals::live_or_null(*this)) {
    state->deregister();
  }
}

}  // namespace verbena
