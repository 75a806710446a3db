#!/bin/bash
# Prints gpurun's status as JSON, with a stored claim as the only one: status-with-claim.sh CLAIM_FILE
# A claim counts only while its process lives, so it is given this shell's.
start=$(cut -d' ' -f22 /proc/$$/stat)
namespace=$(stat -Lc %i /proc/$$/ns/pid)
process="\"process\":{\"pid\":$$,\"start\":$start},\"namespace\":$namespace"
rm -f state/*
sed -E "s/\"process.*namespace\":[0-9]+/$process/" "$1" >state/claim.json
gpurun status --json
true
