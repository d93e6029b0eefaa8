#include "provider/software/memory/registration.hpp"

#include "base/address_space.hpp"
#include "base/barriers.hpp"
#include "provider/software/memory/backing.hpp"
#include "provider/software/memory/shadow.hpp"

namespace verbena::software {

bool Registration::can_touch(std::span<const std::byte> mine, bool for_writing) const noexcept {
  if (region != nullptr) {
    return region->can_touch(mine, for_writing);
  }
  if (is_plain()) {
    return true;
  }
  if (is_guarded() && (backing->has_lost(mine) || !base::is_accessible(mine, for_writing))) {
    return false;
  }
  const shadow::DeviceAccess checked(mine, for_writing);
  return true;
}

bool Registration::is_guarded() const noexcept { return backing != nullptr && backing->is_guarded(); }

bool Registration::copy_guarded(std::byte* to, const std::byte* from,
                                std::span<const std::byte> mine) const noexcept {
  const Registration& whole = region != nullptr ? *region : *this;
  if (mine.empty() || (whole.is_guarded() && whole.backing->has_lost(mine))) {
    return mine.empty();
  }
  const shadow::DeviceAccess checked(mine, to == mine.data());
  if (whole.is_guarded()) {
    return base::copy_unless_fault(to, from, mine.size());
  }
  copy_in_order(to, from, mine.size());
  return true;
}

bool Registration::write_guarded(std::span<std::byte> mine, const std::byte* from) const noexcept {
  const std::size_t body = mine.empty() ? 0 : mine.size() - base::last_word_size(mine.data(), mine.size());
  if (!copy_guarded(mine.data(), from, mine.first(body))) {
    return false;
  }
  base::release_fence();
  return copy_guarded(mine.data() + body, from + body, mine.subspan(body));
}

}  // namespace verbena::software
