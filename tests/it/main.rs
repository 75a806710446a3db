//! Tests of the built command against real launchers, the real kernel and a stand-in driver.

mod support;

mod cli;
mod corpus;
mod devices;
mod guest;
mod launch;
mod meeting;
mod node_files;
mod planner;
mod planner_properties;
mod slurm;
mod standins;
