#!/bin/bash
# In a Slurm job, records what was granted, and what ./rank does under srun and under gpurun.
scontrol -d show job "$SLURM_JOB_ID" >job.txt
(srun ./rank; echo status $?) >plain
(gpurun -n auto --mpi none --ids uuid ./rank; echo status $?) >ours
