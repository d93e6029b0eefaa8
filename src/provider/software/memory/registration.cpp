#include "provider/software/memory/registration.hpp"

#include "base/address_space.hpp"
#include "base/barriers.hpp"
#include "provider/software/memory/backing.hpp"

namespace verbena::software {

bool Registration::can_touch(std::span<const std::byte> mine, bool for_writing) const noexcept {
  if (region != nullptr) {
    return region->can_touch(mine, for_writing);
  }
  return is_plain() || (!backing->has_lost(mine) && base::is_accessible(mine, for_writing));
}

bool Registration::copy_guarded(std::byte* to, const std::byte* from,
                                std::span<const std::byte> mine) const noexcept {
  if (region != nullptr && region->is_plain()) {
    copy_in_order(to, from, mine.size());
    return true;
  }
  return mine.empty() || (!(region != nullptr ? region : this)->backing->has_lost(mine) &&
                          base::copy_unless_fault(to, from, mine.size()));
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
