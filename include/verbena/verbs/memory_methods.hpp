#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "verbena/verbs/memory_region.hpp"
#include "verbena/verbs/stateful_method.hpp"

namespace verbena {

/// Registers memory each time that it runs. A StatefulMethod.
class VERBENA_API RegisterMemoryMethod {
 public:
  /// A freed method.
  RegisterMemoryMethod() noexcept = default;
  /// Takes over `other`, and leaves it freed.
  RegisterMemoryMethod(RegisterMemoryMethod&& other) noexcept = default;
  /// Frees this method and takes over `other`.
  RegisterMemoryMethod& operator=(RegisterMemoryMethod&& other) noexcept = default;
  RegisterMemoryMethod(const RegisterMemoryMethod&) = delete;
  RegisterMemoryMethod& operator=(const RegisterMemoryMethod&) = delete;
  ~RegisterMemoryMethod() = default;

  /// Makes a new registration, which replaces memory_region().
  Result execute() noexcept;
  /// Changes what later runs register.
  void set_memory(MemorySpan memory) noexcept { memory_ = memory; }
  /// The region of the latest run; empty if that failed. A copy outlives the method and its later runs.
  [[nodiscard]] const MemoryRegion& memory_region() const noexcept { return region_; }
  /// Why the latest run failed, in full.
  [[nodiscard]] const std::optional<Error>& error() const noexcept { return error_; }

  /// Whether the latest run succeeded.
  [[nodiscard]] bool is_success() const noexcept { return static_cast<bool>(region_); }
  /// False once freed.
  [[nodiscard]] bool is_valid() const noexcept { return domain_ != nullptr; }
  /// Lets go of the domain and of memory_region().
  void free() noexcept { *this = {}; }

 private:
  friend class ProtectionDomain;

  std::shared_ptr<provider::ProtectionDomain> domain_;
  MemorySpan memory_;
  RegisterOptions options_;
  MemoryRegion region_;
  std::optional<Error> error_;
};

/// Deregisters a region when it runs. A StatefulMethod.
class VERBENA_API DeregisterMemoryMethod {
 public:
  /// A freed method.
  DeregisterMemoryMethod() noexcept = default;
  /// Takes over `other`, and leaves it freed.
  DeregisterMemoryMethod(DeregisterMemoryMethod&& other) noexcept = default;
  /// Frees this method and takes over `other`.
  DeregisterMemoryMethod& operator=(DeregisterMemoryMethod&& other) noexcept = default;
  DeregisterMemoryMethod(const DeregisterMemoryMethod&) = delete;
  DeregisterMemoryMethod& operator=(const DeregisterMemoryMethod&) = delete;
  ~DeregisterMemoryMethod() = default;

  /// Deregisters the region. Fails with Errc::invalid_state if that has been done already, and with
  /// Errc::invalid_argument if it is not a region of the method's domain.
  Result execute() noexcept;
  /// Changes what later runs deregister.
  void set_memory_region(const MemoryRegion& region) noexcept { region_ = region; }

  /// Whether the latest run succeeded.
  [[nodiscard]] bool is_success() const noexcept { return is_valid() && succeeded_; }
  /// False once freed.
  [[nodiscard]] bool is_valid() const noexcept { return domain_ != nullptr; }
  /// Lets go of the domain and of the region.
  void free() noexcept { *this = {}; }

 private:
  friend class ProtectionDomain;

  std::shared_ptr<provider::ProtectionDomain> domain_;
  MemoryRegion region_;
  bool succeeded_ = false;
};

}  // namespace verbena
