#!/bin/bash
# Replaces the stand-in driver in a test's folder with an unpacked real one: install-real-driver.sh USR_FOLDER
usr=$1
rm lib/*
mkdir sbin
install -d -m 777 home state
cp -P "$usr"/lib/*/nvidia/*/lib{cuda,nvidia-ml}.so* lib
cp "$usr"/lib/nvidia/*/nvidia-smi bin
# Only a driver with MPS has this folder.
if [ -d "$usr/sbin" ]; then
    cp "$usr"/bin/* bin && cp "$usr"/sbin/* sbin
fi
