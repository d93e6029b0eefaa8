# shellcheck shell=bash disable=SC2154,SC2034,SC2016  # The variables belong to scripts/compare, or to awk.
# The charts that scripts/compare draws.

draw_chart() {
  local transport kind size sizes
  # Each power of two and one byte more, where a cliff would show.
  mapfile -t sizes < <(for ((size = 1; size <= 1 << 20; size *= 2)); do printf '%s\n' "$size" $((size + 1)); done | uniq)
  for transport in shm tcp; do
    for kind in lat bw; do
      for size in "${sizes[@]}"; do
        if ! choose_opponent "${transport}_ucx tag_$kind" ||
          ! race "verbena $transport send-$kind" "${rounds:-5}"; then
          die "send-$kind over $transport at $size bytes: $(last_words)"
        fi
        echo "$size $(quantile 0.5 '$1') $(quantile 0.5 '$2')" >>"$scratch/$transport-$kind"
        printf '%s send-%s %s B: %.2f times as fast\n' "$transport" "$kind" "$size" "$(quantile 0.5 '$1 / $2')"
      done
    done
  done
  (cd "$scratch" && gnuplot "$root/bench/compare/chart.gnuplot" >chart.svg)
  cp -- "$scratch/chart.svg" "$chart"
}

# Each bar is the median of its ratios to the kernel's TCP, with which it takes turns.
draw_bars() {
  local load size connections server opponent
  for load in 1x64 50x64 50x65536; do
    connections=${load%x*} size=${load#*x} opponent="servers echo kernel tcp ${load%x*}"
    for server in 'kernel unix' "${interfaces[@]/%/ shm}" "${interfaces[@]/%/ tcp}"; do
      race "servers echo $server $connections" "${rounds:-5}" || die "$server at $load: $(last_words)"
      echo "$server $(quantile 0.5 '$1 / $2')" | tee -a "$scratch/$load" | sed "s/^/$load /"
    done
  done
  (cd "$scratch" && gnuplot "$root/bench/compare/bars.gnuplot" >bars.svg)
  cp -- "$scratch/bars.svg" "$bars"
}
