#pragma once

#include <memory>
#include <utility>

#include "provider/software/memory/domain.hpp"

namespace verbena::software {

/// A key of its own for a part of a region, whose range and rights can be changed. For one thread at a time,
/// which holds no queue pair's lock.
class Window {
 public:
  explicit Window(std::shared_ptr<Domain> domain) : domain_(std::move(domain)) {
    domain_->keys().add(unbound_);
  }
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window() { domain_->keys().remove(unbound_); }

  /// All its keys differ from this in the low byte alone.
  [[nodiscard]] std::uint32_t first_key() const noexcept { return unbound_.key; }
  [[nodiscard]] bool is_bound() const noexcept { return bound_ && domain_->keys().holds(*bound_); }

  void bind(Registration range, bool can_be_invalidated) {
    range.allows_plain_copies = false;  // That is for its region to say.
    range.invalidated = can_be_invalidated ? &unbound_ : nullptr;
    auto bound = std::make_unique<const Registration>(range);
    domain_->keys().replace(*bound);
    bound_ = std::move(bound);
  }
  void unbind() noexcept {
    domain_->keys().replace(unbound_);
    bound_.reset();
  }

 private:
  std::shared_ptr<Domain> domain_;
  Registration unbound_;  // Holds the slot, and opens nothing.
  std::unique_ptr<const Registration> bound_;
};

}  // namespace verbena::software
