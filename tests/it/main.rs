//! Tests of the built command against real launchers, the real kernel and a stand-in driver.

mod support;

mod api;
mod apps;
mod broker;
mod check;
mod cli;
mod corpus;
mod devices;
mod doctor;
mod endings;
mod gpu_script;
mod guest;
mod inheritance;
mod install;
mod late;
mod launch;
mod meeting;
mod mps;
mod node_files;
mod nvml;
mod planner;
mod planner_properties;
mod releases;
mod report;
mod rust_api;
mod shim;
mod slurm;
mod soak;
mod standins;
mod surroundings;
mod tune;
mod typing;
mod variables;
mod verdicts;
mod worlds;
