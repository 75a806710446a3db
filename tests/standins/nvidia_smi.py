#!/usr/bin/python3
"""A stand-in for the few uses of nvidia-smi that test-gpu.sh makes. It reads the stand-in driver's machine."""

import json
import os
import sys
from pathlib import Path

machine = json.loads(Path(os.environ.get("STANDIN_SMI_MACHINE", os.environ["STANDIN_MACHINE"])).read_text())
cards = machine["gpus"]

if sys.argv[1:] == ["topo", "-m"]:
    names = [f"GPU{i}" for i in range(len(cards))]
    print("\t\x1b[4m" + "\t".join([*names, "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"]) + "\x1b[0m")
    for name, card in zip(names, cards):
        links = [" X " if other is card else "NODE" if other["cpus"] == card["cpus"] else "SYS" for other in cards]
        print("\t".join([name, *links, ",".join(map(str, card["cpus"])), "0", "", "N/A"]))
else:
    for card in cards:
        values = {
            "uuid": card["uuid"],
            "pci.bus_id": f"00000000:{card['bus']:02X}:00.0",
            "memory.total": card["total_mib"],
            "persistence_mode": "Disabled" if card["forgetful"] else "Enabled",
            "driver_version": machine["module"],
        }
        print(values[sys.argv[1].removeprefix("--query-gpu=")])
