#!/bin/bash
# Makes one file, and waits for another: touch-and-wait.sh OWN OTHER
touch "$1"
until [ -e "$2" ]; do sleep 0.05; done
