# Reads lines of "SIZE VERBENA UCX", in messages a second, from the files TRANSPORT-lat and TRANSPORT-bw in the
# current directory, and writes SVG to stdout.
set terminal svg size 960,400 dynamic font "sans-serif,13" background "white"
set multiplot layout 1,2

set logscale xy
set xrange [0.8:1400000]
set xtics ("1 B" 1, "8 B" 8, "64 B" 64, "512 B" 512, "4 KiB" 4096, "32 KiB" 32768, "1 MiB" 1048576) nomirror
set ytics nomirror
set format y "%g"
set border 3 linecolor "#606060"
set grid linecolor "#d0d0d0"
set xlabel "Message size"

set linetype 1 linecolor "#0072b2" linewidth 2.5 pointtype 7 pointsize 0.3
set linetype 2 linecolor "#0072b2" linewidth 1.5 pointtype 6 pointsize 0.3 dashtype 2
set linetype 3 linecolor "#d55e00" linewidth 2.5 pointtype 5 pointsize 0.3
set linetype 4 linecolor "#d55e00" linewidth 1.5 pointtype 4 pointsize 0.3 dashtype 2
set style data linespoints

set title "Send latency (lower is better)"
set ylabel "Half a round trip, µs"
set key top left reverse Left
plot "shm-lat" using 1:(1e6 / $2) title "verbena, shm", "" using 1:(1e6 / $3) title "best UCX, shm", \
     "tcp-lat" using 1:(1e6 / $2) title "verbena, tcp", "" using 1:(1e6 / $3) title "best UCX, tcp"

set title "Send throughput (higher is better)"
set ylabel "GB/s"
unset key
plot "shm-bw" using 1:($1 * $2 / 1e9), "" using 1:($1 * $3 / 1e9), \
     "tcp-bw" using 1:($1 * $2 / 1e9), "" using 1:($1 * $3 / 1e9)

unset multiplot
