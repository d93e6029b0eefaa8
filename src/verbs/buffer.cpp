#include "verbena/verbs/buffer.hpp"

#include <algorithm>

#include "base/address_space.hpp"
#include "provider/internals.hpp"
#include "verbena/detail/scatter.hpp"
#include "verbs/buffer_state.hpp"
#include "verbs/checks.hpp"

namespace verbena {

using detail::BufferState;
using detail::Internals;

std::shared_ptr<BufferState> BufferState::create(std::span<std::byte> bytes, Access access,
                                                 const std::shared_ptr<provider::MemoryRegion>& home) {
  // A post that is registering the buffer holds `state`, and so cannot put the deregistration off.
  const auto state = base::make_owned<BufferState>(bytes, access);
  state->id_ = verbs::MemoryTable::of_process().add(
      MemoryRecord::of_buffer | (home ? MemoryRecord::allocated : 0), access, 0, state);
  std::shared_ptr<BufferState> handle(state.get(), [state](BufferState* /*same*/) {
    if (!state->is_inherited()) {
      state->deregister();
    }
  });
  if (home) {
    state->home_ = home;
    verbs::add_record(*home, true, [self = state.get()] { self->end_registrations(); });
  }
  return handle;
}

std::shared_ptr<provider::MemoryRegion> BufferState::region_in(provider::ProtectionDomain& domain) {
  if (is_inherited()) {
    throw Error(Errc::closed, "register a buffer", "it was inherited through fork");
  }
  const std::scoped_lock lock(changing_);
  if (!is_registered()) {
    return nullptr;
  }
  for (const Registration& known : registrations_) {
    if (!known.domain.expired() && known.region->domain().get() == &domain) {
      return known.region;
    }
  }
  // A domain that has gone leaves its place to the next.
  auto place = registrations_.begin();
  MemoryRecord::Key* entry = &id_.record->keys;
  for (; place != registrations_.end() && !place->domain.expired(); ++place, entry = entry->next) {
    if (entry->next == nullptr) {
      entry->next = new MemoryRecord::Key();
    }
  }
  Registration& registration = place != registrations_.end() ? *place : registrations_.emplace_back();

  auto region = home_;
  if (!region || region->domain().get() != &domain) {
    region = domain.register_memory(bytes_, access_);
    verbs::add_record(*region, home_ != nullptr);
    domain.adopt(region);
  }
  registration = {.domain = domain.weak_from_this(), .region = region};
  entry->key.store(region->keys().local, std::memory_order_release);
  entry->domain.store(domain.serial_number(), std::memory_order_release);
  return region;
}

std::uint32_t BufferState::register_for_key(MemoryId buffer, provider::ProtectionDomain& domain) {
  const auto state = verbs::MemoryTable::of_process().find_buffer(buffer);
  const auto region = state ? state->region_in(domain) : nullptr;
  return region ? region->keys().local : 0;
}

void BufferState::deregister() noexcept {
  if (home_) {
    home_->deregister();  // Which ends the others before it frees the memory.
  }
  end_registrations();
}

void BufferState::end_registrations() noexcept {
  const std::scoped_lock lock(changing_);
  if (!is_registered()) {
    return;
  }
  verbs::MemoryTable::of_process().remove(id_);
  for (const Registration& registration : std::exchange(registrations_, {})) {
    if (registration.region && registration.region != home_) {
      registration.region->deregister();
    }
  }
}

Buffer Buffer::allocate(const ProtectionDomain& home, std::size_t size, const AllocateOptions& options) {
  const auto region = verbs::allocate_region(Internals::live(home), size, options);
  return Internals::wrap<Buffer>(BufferState::create(region->bytes(), region->access(), region));
}

Buffer Buffer::wrap(MemorySpan memory, const RegisterOptions& options) {
  const Access access = verbs::rights_for(memory, options);
  // Or the first to tell would be a post, which has only a code to tell it with.
  base::check_accessible("register memory", memory.bytes(), has(access, Access::local_write));
  return Internals::wrap<Buffer>(BufferState::create(verbs::bytes_of(memory), access, nullptr));
}

std::span<std::byte> Buffer::bytes() const {
  return object().is_registered() ? object().bytes() : std::span<std::byte>();
}
std::uint64_t Buffer::size() const { return object().bytes().size(); }
Access Buffer::access() const { return object().access(); }

Slice Buffer::slice() const { return Internals::make_slice(object().bytes(), 0, object().id()); }

MemoryRegion Buffer::region_in(const ProtectionDomain& domain) const {
  const auto region = object().region_in(Internals::live(domain));
  if (!region) {
    throw Error(Errc::closed, "register a buffer", "it has been deregistered");
  }
  // Unlike the buffer, the caller's handle keeps the domain.
  const auto both =
      std::make_shared<std::pair<ProtectionDomain, std::shared_ptr<provider::MemoryRegion>>>(domain, region);
  return Internals::wrap<MemoryRegion>(std::shared_ptr<provider::MemoryRegion>(both, region.get()));
}

bool detail::scatter(std::span<const std::byte> bytes, std::span<const Slice> target) {
  const auto is_writable = [](const Slice& slice) {
    const MemoryId source = Internals::source_of(slice);
    return (source.stamp & MemoryRecord::of_buffer) != 0 ? has(access_of_buffer(slice), Access::local_write)
                                                         : !verbs::is_gone(source);
  };
  if (!std::ranges::all_of(target, is_writable)) {
    return false;
  }
  for (const Slice& slice : target) {
    const std::size_t count = std::min<std::size_t>(bytes.size(), slice.size());
    std::copy_n(bytes.begin(), count, reinterpret_cast<std::byte*>(slice.address()));
    bytes = bytes.subspan(count);
  }
  return true;
}

void Buffer::deregister() const noexcept {
  if (auto* state = Internals::live_or_null(*this)) {
    state->deregister();
  }
}

}  // namespace verbena
