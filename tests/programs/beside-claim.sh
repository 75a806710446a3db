#!/bin/bash
# Runs the shell code in $1 while another job claims most of GPU 0, and ends with its status.
coproc gpurun --gpu-ids 0 --gpu-mem 70G --bind none sh -c 'echo claimed; read -r _'
read -r -t 60 _ <&"${COPROC[0]}" || exit
bash -c "$1"
