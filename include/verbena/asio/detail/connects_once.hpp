#pragma once

#include <string>
#include <system_error>

namespace verbena::detail {

/// Not API. The code of a second connect. A handler gets a code and no Error, so the code has to say it all.
inline std::error_code connects_only_once() noexcept {
  class Category final : public std::error_category {
    [[nodiscard]] const char* name() const noexcept override { return "verbena.connect"; }
    [[nodiscard]] std::string message(int /*value*/) const override {
      return "an endpoint connects only once; create another to try again";
    }
  };
  static const Category category;
  return {1, category};
}

}  // namespace verbena::detail
