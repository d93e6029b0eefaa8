#!/usr/bin/env bash
# Each message that the troubleshooting page quotes is in the source, each kind of finding is explained, and each
# link of the docs leads somewhere.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

# One line, with adjacent string literals joined.
find "$source_dir"/{src,include,cli} -name '*.[ch]pp' -exec cat {} + | tr -d '\n' | sed 's/" *"//g' >source

# The first column of the tables of messages. "..." stands for a part that varies.
# shellcheck disable=SC2016  # The backquotes are Markdown's.
sed '/^## No error/,$d' "$source_dir/docs/troubleshooting.md" | cut -s -d '|' -f 2 | grep -o '`[^`]*`' | tr -d '`' |
  grep -v 'cannot open shared object file' | sed 's/ *\.\.\. */\n/g' >messages
(($(wc -l <messages) > 20)) || fail "found too few messages in troubleshooting.md"
stale=$(while IFS= read -r message; do grep -qF -- "$message" source || echo "$message"; done <messages)
[[ -z $stale ]] || fail "the source does not say: $stale"

kinds=$(sed -n 's/^ *{"\([a-z-]*\)", \(true\|false\),.*/\1/p' "$source_dir/src/supervision/finding.cpp")
(($(wc -l <<<"$kinds") > 15)) || fail "found too few kinds of finding"
for kind in $kinds; do
  grep -q "^| .$kind. |" "$source_dir/docs/check.md" || fail "check.md does not explain $kind"
done

anchors_of() { sed -n 's/^#\+ //p' "$1" | tr '[:upper:] ' '[:lower:]-' | tr -cd 'a-z0-9_\n-'; }

while IFS=: read -r page link; do
  link=${link#']('}
  target=$(dirname "$page")/${link%%#*}
  if [[ $link == '#'* ]]; then target=$page; fi
  [[ -e $target ]] || fail "$page links to $link, which does not exist"
  [[ $link != *'#'* ]] || grep -qxF -- "${link#*#}" < <(anchors_of "$target") ||
    fail "$page links to $link, which has no such heading"
done < <(grep -rEo --include='*.md' '\]\([^): ]*(\.md|\.cpp|\.svg|#)[^) ]*' "$source_dir"/{*.md,docs,examples})
