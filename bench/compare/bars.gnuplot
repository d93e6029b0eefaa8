# Reads lines of "INTERFACE TRANSPORT RATIO" from a file for each load in the current directory, and writes SVG to
# stdout. Each bar starts at 1, which is the kernel's TCP.
set terminal svg size 960,420 dynamic font "sans-serif,13" background "white"
set multiplot layout 1,3 margins 0.25, 0.98, 0.14, 0.91 spacing 0.03

set logscale x
set yrange [12.7:-0.7]
set xtics (0.3, 1, 3, 10, 30, 100) nomirror
set format x "%g"
unset mxtics
set ytics scale 0 nomirror
set border 1 linecolor "#606060"
set grid xtics linecolor "#d0d0d0"
set arrow from 1, graph 0 to 1, graph 1 nohead front linecolor "#606060"
set xlabel "Times the rate of kernel TCP"
set style fill solid noborder
unset key

title_of(interface) = interface eq "selector" ? "Selector" : interface eq "epoll" ? "Selector in epoll" : \
  interface eq "asio-socket" ? "AsioSocket" : interface eq "active-channel" ? "ActiveMessageChannel" : \
  interface eq "group" ? "Group in epoll" : "AsioMessageChannel"
name(interface, transport) = i > 1 ? "" : \
  transport eq "unix" ? "The kernel's Unix sockets" : title_of(interface).", ".transport
colour(transport) = transport eq "shm" ? 0x0072b2 : transport eq "tcp" ? 0xd55e00 : 0x808080

array loads[3] = ["1x64", "50x64", "50x65536"]
array titles[3] = ["1 connection, 64 B", "50 connections, 64 B", "50 connections, 64 KiB"]
do for [i = 1:3] {
  stats [*:*] [*:*] loads[i] using 3 nooutput
  set xrange [0.2:3 * STATS_max]
  set title titles[i]
  plot loads[i] using 3:0:(1):3:($0 - 0.35):($0 + 0.35):(colour(strcol(2))): \
         ytic(name(strcol(1), strcol(2))) with boxxyerror linecolor rgbcolor variable, \
       "" using ($3 > 1 ? $3 : 1):0:(sprintf($3 < 10 ? "%.2g" : "%.0f", $3)) with labels left offset 0.5, 0 font ",11"
}

unset multiplot
