// The part of fmt that its shared library has, from its headers. Debian has no static one.

#include <fmt/format.h>

// Which templates that library holds changes with each release. This list is for 9 and 10.
#if FMT_VERSION < 110000

#include <fmt/format-inl.h>

#include <locale>

namespace internal = fmt::detail;

template internal::dragonbox::decimal_fp<float> internal::dragonbox::to_decimal(float) noexcept;
template internal::dragonbox::decimal_fp<double> internal::dragonbox::to_decimal(double) noexcept;
template std::locale internal::locale_ref::get<std::locale>() const;
template internal::thousands_sep_result<char> internal::thousands_sep_impl<char>(locale_ref);
template char internal::decimal_point_impl<char>(locale_ref);
template void internal::vformat_to<char>(buffer<char>&, fmt::string_view, fmt::format_args, locale_ref);

#endif
